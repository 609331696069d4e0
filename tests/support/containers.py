"""Runs a rendered pod's container under bubblewrap, with what a kubelet would give it.

This machine's programs stand in for the image, and loopback ports for the Services.
"""

import os
import re
import shlex
import subprocess
import sys
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path

from ebbtide.programs import find_program
from sandbox.child import Child, free_port

ROOT = Path(__file__).parents[2]
_SYSTEM = ("/usr", "/bin", "/lib", "/lib64", "/etc/ld.so.cache", "/etc/alternatives", "/etc/ssl")
_TOKEN_FOLDER = "/var/run/secrets/kubernetes.io/serviceaccount"


def why_no_user_namespaces():
    command = [
        find_program("bwrap"),
        "--unshare-user",
        "--unshare-pid",
        "--ro-bind",
        "/",
        "/",
        "--proc",
        "/proc",
        "true",
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    assert not done.returncode or re.search("not permitted|denied|namespace", done.stderr), done.stderr
    return done.stderr.strip() if done.returncode else ""


def image_environment():
    [line] = re.findall(r"^ENV (.*)", (ROOT / "Dockerfile").read_text(), re.MULTILINE)
    return dict(word.replace("$PATH", os.defpath).split("=", 1) for word in shlex.split(line))


class Kubelet:
    def __init__(self, rendered, plane, folder, secrets):
        self.rendered, self.plane, self.folder = rendered, plane, folder
        self.secrets = secrets | {each["metadata"]["name"]: each["stringData"] for each in rendered.of("Secret")}
        self.services = {each["metadata"]["name"]: each["spec"]["ports"][0]["port"] for each in rendered.of("Service")}
        self.ports = {port: free_port() for port in self.services.values()}

    def files(self, name, contents):
        (folder := self.folder / name).mkdir(exist_ok=True)
        for file, text in contents.items():
            (folder / file).write_text(text)
        return folder

    def on_loopback(self, text):
        """A Service's port, or a listener's on every address, as the loopback port that takes its place."""
        for port, ours in self.ports.items():
            text = text.replace(f"=:{port}", f"=127.0.0.1:{ours}")
            for name in self.services:
                text = text.replace(f"@{name}:{port}/", f"@{name}:{ours}/")
        return text


class Container:
    def __init__(self, kubelet, component, *, programs=None, environment=None, users=""):
        """`programs` is a folder that holds a server's programs, and `users` the image's /etc/passwd."""
        self.kubelet, self.component = kubelet, component
        self.pod, self.spec = kubelet.rendered.pods[component]["spec"], kubelet.rendered.container(component)
        image = {"PATH": f"{programs}:{os.defpath}"} if programs else image_environment()
        self.environment = self._environment(image | (environment or {}))
        security = self.pod["securityContext"] | self.spec["securityContext"]
        assert security["readOnlyRootFilesystem"]
        assert security["capabilities"] == {"drop": ["ALL"]}
        self._launcher = [
            find_program("bwrap"),
            *("--unshare-user", "--uid", str(security["runAsUser"]), "--gid", str(security["runAsGroup"])),
            *("--cap-drop", "ALL", "--unshare-pid", "--unshare-ipc", "--as-pid-1", "--proc", "/proc", "--dev", "/dev"),
            *("--dir", "/tmp", *self._volumes(), *self._image(programs, users)),
            *("--remount-ro", "/", "--chdir", self.spec.get("workingDir", "/")),
        ]

    def start(self, *more):
        """Its command and arguments, and then these."""
        words = [*self.spec.get("command", []), *map(self.kubelet.on_loopback, self.spec.get("args", [])), *more]
        return Child([*self._launcher, *words], self.kubelet.folder / f"{self.component}.log", env=self.environment)

    def run(self, *words):
        """As `kubectl exec` would, with the same volumes."""
        return subprocess.run([*self._launcher, *words], env=self.environment, capture_output=True, text=True)

    def probes_pass(self):
        return all(self._passes(probe) for name, probe in self.spec.items() if name.endswith("Probe"))

    def _passes(self, probe):
        if "exec" in probe:
            return self.run(*probe["exec"]["command"]).returncode == 0
        check = probe.get("httpGet") or probe["tcpSocket"]
        [port] = [each["containerPort"] for each in self.spec["ports"] if each["name"] == check["port"]]
        try:
            with closing(HTTPConnection("127.0.0.1", self.kubelet.ports.get(port, port), timeout=10)) as connection:
                connection.connect()
                if "path" not in check:
                    return True
                connection.request("GET", check["path"])
                return connection.getresponse().status == 200
        except OSError:
            return False

    def _environment(self, image):
        kubelet = self.kubelet
        found = {"KUBERNETES_SERVICE_HOST": "127.0.0.1", "KUBERNETES_SERVICE_PORT": str(kubelet.plane.api_server.port)}
        for name, port in kubelet.services.items() if self.pod["enableServiceLinks"] else ():
            link, ours = name.upper().replace("-", "_"), str(kubelet.ports[port])
            found |= {f"{link}_SERVICE_HOST": "127.0.0.1", f"{link}_SERVICE_PORT": ours}
            found |= {f"{link}_PORT": f"tcp://127.0.0.1:{ours}"}
        for each in self.spec["env"]:
            if "value" in each:
                found[each["name"]] = re.sub(r"\$\((\w+)\)", lambda name: found[name[1]], each["value"])
            else:
                source = each["valueFrom"]["secretKeyRef"]
                found[each["name"]] = kubelet.on_loopback(kubelet.secrets[source["name"]][source["key"]])
        return image | found

    def _volumes(self):
        kubelet, volumes = self.kubelet, {each["name"]: each for each in self.pod["volumes"]}
        for mount in self.spec["volumeMounts"]:
            # A StatefulSet's claim is not among the pod's volumes.
            secret = volumes.get(mount["name"], {}).get("secret")
            contents = kubelet.secrets[secret["secretName"]] if secret else {}
            folder = kubelet.files(f"{self.component}-{mount['name']}", contents)
            yield from ("--ro-bind" if secret or mount.get("readOnly") else "--bind", folder, mount["mountPath"])
        if self.pod.get("automountServiceAccountToken", True):
            token = kubelet.plane.service_account_token(self.pod["serviceAccountName"], "scaling")
            contents = {"token": token, "ca.crt": kubelet.plane.api_server.certificate.read_text()}
            yield from ("--ro-bind", kubelet.files(f"{self.component}-token", contents), _TOKEN_FOLDER)

    def _image(self, programs, users):
        resolved = self.kubelet.services if self.pod.get("dnsPolicy") != "Default" else []
        contents = {"hosts": f"127.0.0.1 localhost {' '.join(resolved)}\n", "nsswitch.conf": "hosts: files\n"}
        for file in self.kubelet.files(f"{self.component}-etc", contents | {"passwd": users}).iterdir():
            yield from ("--ro-bind", file, f"/etc/{file.name}")
        # After the volumes, since these may be under /tmp on this machine.
        for path in (*_SYSTEM, *([programs.parent] if programs else [sys.base_prefix, sys.prefix, ROOT])):
            yield from ("--ro-bind-try", path, path)
        yield from ("--symlink", sys.prefix, "/opt/ebbtide")
