"""Asks the real kube-scheduler on which nodes each case's probe fits.

The scheduler shows an extender every node that passed its filters. This one notes them and refuses them all, so
nothing is ever bound and every answer is about the cluster as it was made.
"""

import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ebbtide.programs import find_program
from sandbox.api import ALL_PODS, collection_path, in_parallel
from sandbox.child import Child
from sandbox.plane import Plane
from sandbox.waiting import SandboxError
from tests.agreement.case import SCHEDULERS, Case, shared_objects

_WATCH_SECONDS = 900


@dataclass
class Answer:
    seed: int
    themes: list[str]
    # As the API server stored them, with its defaults filled in.
    objects: list[dict]
    probe: dict
    drained: str
    fits_on: set[str]


def ask_scheduler(cases):
    with Plane(controllers=False) as plane, _extender() as (url, passed):
        api = plane.api
        shared = [api.create(manifest) for manifest in shared_objects()]
        stored = in_parallel(lambda case: _create_cluster(api, case), cases)
        # Started last, it lists the finished clusters. No cache of its can then be behind when the probes arrive.
        scheduler = _start_scheduler(plane, url)
        try:
            _probe(api, [Case(-1).probe])
            probes = _probe(api, [case.probe for case in cases])
        finally:
            scheduler.kill()
    return [
        Answer(
            seed=case.seed,
            themes=case.themes,
            objects=shared + objects,
            probe=probe,
            drained=case.drained["metadata"]["name"] if case.drained else "",
            fits_on={node["metadata"]["name"] for node in case.nodes} & passed.get(probe["metadata"]["name"], set()),
        )
        for case, objects, probe in zip(cases, stored, probes, strict=True)
    ]


def _create_cluster(api, case):
    return [_create(api, manifest) for manifest in (*case.nodes, *case.others, *case.residents)]


def _create(api, manifest):
    stored = api.create(manifest)
    path = f"{collection_path(manifest)}/{manifest['metadata']['name']}"
    if "status" in manifest and manifest["kind"] != "Node":
        stored = api.patch(f"{path}/status", {"status": manifest["status"]})
    if grace := manifest["metadata"].get("deletionGracePeriodSeconds"):
        stored = api.request("DELETE", path, {"gracePeriodSeconds": grace})
    return stored


def _probe(api, manifests):
    """Create pods, and wait until the scheduler has turned each down."""
    stored = in_parallel(api.create, manifests)
    waiting = {manifest["metadata"]["name"] for manifest in manifests}
    with api.open_stream(f"{ALL_PODS}?watch=1&fieldSelector=spec.nodeName=&timeoutSeconds={_WATCH_SECONDS}") as events:
        for line in events:
            pod = json.loads(line)["object"]
            for condition in pod["status"].get("conditions", []):
                if "extender" in condition.get("message", "").lower() and condition["reason"] != "Unschedulable":
                    raise SandboxError(f"the scheduler could not ask the extender: {condition['message']}")
                waiting.discard(pod["metadata"]["name"])
            if not waiting:
                return stored
    raise SandboxError(f"the scheduler never looked at {len(waiting)} pods")


def _start_scheduler(plane, extender_url):
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 1000, "burst": 2000},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": 100,
        "parallelism": 2,
        "profiles": [
            {"schedulerName": name, "plugins": {"postFilter": {"disabled": [{"name": "*"}]}}} for name in SCHEDULERS
        ],
        "extenders": [
            {"urlPrefix": extender_url, "filterVerb": "filter", "nodeCacheCapable": True, "httpTimeout": "90s"}
        ],
    }
    path = plane.folder / "scheduler.json"
    path.write_text(json.dumps(config))
    return Child(
        [find_program("kube-scheduler"), f"--config={path}", "--secure-port=0"], plane.folder / "scheduler.log"
    )


@contextmanager
def _extender():
    passed = {}

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            passed[request["Pod"]["metadata"]["name"]] = set(request["NodeNames"])
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"NodeNames": []}')

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}", passed
        finally:
            server.shutdown()
