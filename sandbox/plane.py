"""A real etcd, API server, controller manager and scheduler, on loopback."""

import json
import secrets
import shutil
from contextlib import AbstractContextManager
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

from ebbtide.programs import find_program
from sandbox.api import Api
from sandbox.child import Child, Server, free_port
from sandbox.guardian import scratch_folder
from sandbox.wiping import Wiper

CONTROLLERS = (
    "daemonset-controller",
    "deployment-controller",
    "disruption-controller",
    "job-controller",
    "persistentvolume-binder-controller",
    "replicaset-controller",
    "replicationcontroller-controller",
    "resourceclaim-controller",
    "statefulset-controller",
)
# Each of these waits for a controller that isn't run: one that lifts a taint, makes an account, or drops a finalizer.
_ADMISSION_OFF = "TaintNodesByCondition,ServiceAccount,StorageObjectInUseProtection"
_AUDIT_POLICY = {
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [
        {"level": "Metadata", "users": ["autoscaler"]},
        {"level": "Metadata", "userGroups": ["system:serviceaccounts"]},
    ],
}


@dataclass(frozen=True)
class Request:
    user: str
    verb: str
    # With its subresource, as in "pods/eviction".
    resource: str
    name: str
    status: int


class ApiServer(Server):
    def __init__(self, folder: Path, etcd_url: str, *, audit: bool, watch_cache: bool = True) -> None:
        self._folder, self.port = folder, free_port()
        self.certificate, self.key = folder / "apiserver.crt", folder / "apiserver.key"
        self.tokens = {user: secrets.token_hex(16) for user in ("sandbox", "autoscaler")}
        self.api = Api(self.port, self.tokens["sandbox"], self.certificate)
        users = folder / "tokens.csv"
        users.write_text("".join(f"{token},{user},{user},system:masters\n" for user, token in self.tokens.items()))
        self._flags = [
            f"--etcd-servers={etcd_url}",
            f"--cert-dir={folder}",
            "--bind-address=127.0.0.1",
            "--advertise-address=127.0.0.1",
            f"--secure-port={self.port}",
            "--endpoint-reconciler-type=none",
            "--service-cluster-ip-range=10.0.0.0/24",
            f"--token-auth-file={users}",
            "--authorization-mode=RBAC",
            "--service-account-issuer=https://127.0.0.1",
            # The server makes this key for its own certificate before it reads these two, which saves making another.
            f"--service-account-key-file={self.key}",
            f"--service-account-signing-key-file={self.key}",
            f"--disable-admission-plugins={_ADMISSION_OFF}",
            "--enable-priority-and-fairness=false",
            "--profiling=false",
            f"--watch-cache={watch_cache}",
        ]
        if audit:
            (folder / "audit.json").write_text(json.dumps(_AUDIT_POLICY))
            self._flags += [
                f"--audit-policy-file={folder / 'audit.json'}",
                f"--audit-log-path={folder / 'audit.log'}",
                "--audit-log-maxsize=100000",
            ]

    def start(self) -> None:
        self.child = Child([find_program("kube-apiserver"), *self._flags], self._folder / "kube-apiserver.log")
        paths = ("/readyz", "/api/v1/namespaces/default", "/api/v1/namespaces/kube-system")
        self.child.await_ready(lambda: self.key.exists() and all(map(self.api.answers, paths)))


class Plane(AbstractContextManager["Plane"]):
    """Without `controllers`, call `start_controllers` after filling it: a large cluster is built faster that way."""

    def __init__(self, *, audit: bool = False, controllers: bool = True, watch_cache: bool = True) -> None:
        self.folder = scratch_folder("plane")
        self.controller_manager: Child | None = None
        self.scheduler: Child | None = None
        self._audit_offset, self._wiped_at = 0, datetime.now(UTC)
        self.api_server = ApiServer(self.folder, self._start_etcd(), audit=audit, watch_cache=watch_cache)
        self.api_server.start()
        self.api = self.api_server.api
        # Of an administrator whose requests are audited.
        self.kubeconfig = self.write_kubeconfig(self.api_server.tokens["autoscaler"])
        if controllers:
            self.start_controllers()
        self._wiper = Wiper(self.api)

    def start_controllers(self) -> None:
        flags = [
            f"--kubeconfig={self.write_kubeconfig(self.api_server.tokens['sandbox'])}",
            "--leader-elect=false",
            "--secure-port=0",
            "--kube-api-qps=1000",
            "--kube-api-burst=2000",
        ]
        self.scheduler = self._spawn("kube-scheduler", *flags)
        self.controller_manager = self._spawn(
            "kube-controller-manager",
            *flags,
            f"--controllers={','.join(CONTROLLERS)}",
            f"--flex-volume-plugin-dir={self.folder / 'volume-plugins'}",
        )

    def write_kubeconfig(self, token: str, *, port: int | None = None) -> Path:
        server = f"https://127.0.0.1:{port or self.api_server.port}"
        cluster = {"server": server, "certificate-authority": str(self.api_server.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sandbox",
            "clusters": [{"name": "sandbox", "cluster": cluster}],
            "users": [{"name": "sandbox", "user": {"token": token}}],
            "contexts": [{"name": "sandbox", "context": {"cluster": "sandbox", "user": "sandbox"}}],
        }
        path = self.folder / f"{secrets.token_hex(4)}.kubeconfig"
        path.write_text(json.dumps(config))
        return path

    def service_account_token(self, name: str, namespace: str = "default") -> str:
        """A token that may do only what RBAC grants to this existing account."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        return str(self.api.request("POST", path, {"spec": {}})["status"]["token"])

    def requests(self) -> list[Request]:
        """What was asked through `kubeconfig` or by a service account since the last wipe. Needs `audit`."""
        with (self.folder / "audit.log").open("rb") as log:
            log.seek(self._audit_offset)
            entries = [json.loads(line) for line in log if line.endswith(b"\n")]
        requests = {}
        # A watch is logged when it starts and again when it ends, which may be after a wipe.
        for entry in (e for e in entries if datetime.fromisoformat(e["requestReceivedTimestamp"]) >= self._wiped_at):
            target = entry.get("objectRef", {})
            requests[entry["auditID"]] = Request(
                user=entry["user"]["username"],
                verb=entry["verb"],
                resource="/".join(filter(None, (target.get("resource"), target.get("subresource")))),
                name=target.get("name", ""),
                status=entry.get("responseStatus", {}).get("code", 0),
            )
        return list(requests.values())

    def wipe(self) -> None:
        """Bring back whatever was killed or frozen, and delete every object that the plane didn't start with."""
        self.api_server.revive()
        for child in filter(None, (self.controller_manager, self.scheduler)):
            child.check()
            child.thaw()
        self._wiper.wipe()
        self._wiped_at = datetime.now(UTC)
        if (log := self.folder / "audit.log").exists():
            self._audit_offset = log.read_bytes().rfind(b"\n") + 1

    def __exit__(self, *_: object) -> None:
        self.api.close()
        for child in filter(None, (self.controller_manager, self.scheduler, self.api_server.child, self._etcd)):
            child.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def _start_etcd(self) -> str:
        client, peer = (f"http://127.0.0.1:{free_port()}" for _ in range(2))
        self._etcd = self._spawn(
            "etcd",
            f"--data-dir={self.folder / 'etcd'}",
            "--unsafe-no-fsync",
            f"--listen-client-urls={client}",
            f"--advertise-client-urls={client}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
        )
        self._etcd.await_ready(lambda: "ready to serve client requests" in self._etcd.output())
        return client

    def _spawn(self, program: str, *flags: str) -> Child:
        return Child([find_program(program), *flags], self.folder / f"{program}.log")
