import json
import threading
import traceback
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from ebbtide.cluster.client import connect
from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings


class EchoToken(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.headers["Authorization"].encode())


@pytest.fixture
def kubeconfig(tmp_path):
    def save(user, **cluster):
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"} | cluster}],
            "users": [{"name": "u", "user": user}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        return tmp_path / "kubeconfig"

    with HTTPServer(("127.0.0.1", 0), EchoToken) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield save
        server.shutdown()


def ask(path):
    return connect(Settings(kubeconfig=str(path))).request("GET", "/version")


def refusal(path):
    with pytest.raises(EbbtideError) as caught:
        ask(path)
    assert "hunter2" not in "".join(traceback.format_exception(caught.value))
    return str(caught.value)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_the_line_ending_after_a_token_is_dropped(kubeconfig, tmp_path, ending):
    (tmp_path / "token").write_bytes(f"hunter2{ending}".encode())
    assert ask(kubeconfig({"token": f"hunter2{ending}"})) == b"Bearer hunter2"
    assert ask(kubeconfig({"tokenFile": "token"})) == b"Bearer hunter2"


@pytest.mark.parametrize("token", ["hunter2\nmore", "hunter2\r\n more", "hunter2€", "hunter2é", "\ufeffhunter2"])
def test_a_token_that_cannot_be_sent_is_refused_unquoted(kubeconfig, token):
    assert "holds a line break, or is not printable ASCII" in refusal(kubeconfig({"token": token}))


@pytest.mark.parametrize("text", ["a: " + "[" * 5000 + "]" * 5000, 'token: "hunter2'], ids=["deep", "cut"])
def test_a_file_that_is_no_kubeconfig_is_refused_unquoted(tmp_path, text):
    (tmp_path / "kubeconfig").write_text(text)
    assert "not a valid kubeconfig" in refusal(tmp_path / "kubeconfig")


@pytest.mark.parametrize("proxy", ["ftp://u:hunter2@127.0.0.1", "http://u:hunter2@127.0.0.1:x"])
def test_a_bad_proxy_is_refused_unquoted(kubeconfig, proxy):
    assert "its proxy is not an http://" in refusal(kubeconfig({}, **{"proxy-url": proxy}))
