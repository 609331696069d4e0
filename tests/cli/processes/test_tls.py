import pytest

from ebbtide.programs import find_program
from sandbox.child import Child, free_port


@pytest.fixture
def tls_redis(plane, tmp_path):
    """It borrows the API server's certificate, which is made out to 127.0.0.1."""
    port, server = free_port(), plane.api_server
    options = {"bind": "127.0.0.1", "port": 0, "tls-port": port, "tls-auth-clients": "no", "save": ""}
    options |= {"tls-cert-file": server.certificate, "tls-key-file": server.key}
    words = [str(word) for name, value in options.items() for word in (f"--{name}", value)]
    child = Child([find_program("redis-server"), *words], tmp_path / "redis.log", cwd=tmp_path)
    child.await_ready(lambda: "Ready to accept" in child.output())
    yield f"rediss://127.0.0.1:{port}/0"
    child.kill()


def test_redis_over_tls_is_used_only_if_its_authority_is_known(world, installation, tls_redis):
    installation.redis_url = tls_redis
    assert "certificate verify failed" in installation.command("beat", check=False).stderr

    installation.redis_url += f"?ssl_ca_certs={world.plane.api_server.certificate}"
    [node] = world.group("a", 1)
    installation.run()
    world.until(lambda: installation.states().get(node) == "deleted", "the node to be deleted")
