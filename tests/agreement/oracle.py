"""Asks the real kube-scheduler on which nodes each case's probes fit.

The scheduler shows an extender every node that passed its filters. This one notes them, and lets through at most the
node that the planner chose for the probe. So the scheduler never chooses, and both sides know where every pod is.
"""

import json
import re
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from itertools import count, zip_longest

from ebbtide.programs import find_program
from sandbox.api import ALL_PODS, collection_path, in_parallel
from sandbox.child import Child
from sandbox.plane import Plane
from sandbox.waiting import SandboxError
from tests.agreement import devices
from tests.agreement.case import SCHEDULERS, Case, name_of, shared_objects

_WATCH_SECONDS = 900
_MOST_SENTINELS = 200
# Keeps a probe off the nodes of other cases, where a failing selector would end its turn. The planner doesn't see it.
_CASE_LABEL = "agreement.test/case"


@dataclass
class Answer:
    case: Case
    # As the API server stored them, with its defaults filled in.
    objects: list[dict]
    probes: list[dict]
    # By the name of a pod.
    uids: dict[str, str]
    # The probes in the order of their turns, each with the node that it is then bound to, or "" for none.
    route: list[tuple[str, str]] = field(default_factory=list)
    # By the name of a probe.
    fits_on: dict[str, set[str]] = field(default_factory=dict)
    errors: dict[str, str] = field(default_factory=dict)


def ask_scheduler(cases, route_of):
    """`route_of` is given each answer before the scheduler is asked, and returns its route."""
    with Plane(controllers=False, watch_cache=False) as plane, _extender() as extender:
        api = plane.api
        shared = [api.create(manifest) for manifest in shared_objects()]
        answers = in_parallel(lambda case: _create_cluster(api, case, shared), cases)
        # Started last, it lists the finished clusters, and need not follow their making.
        scheduler = _start_scheduler(plane, extender.url)
        try:
            for answer in answers:
                answer.route = route_of(answer)
            version = api.get(f"{ALL_PODS}?limit=1")["metadata"]["resourceVersion"]
            with api.open_stream(
                f"{ALL_PODS}?watch=1&resourceVersion={version}&timeoutSeconds={_WATCH_SECONDS}"
            ) as raw:
                session = _Session(api, extender, iter(raw))
                session.ask([answer for answer in answers if not answer.case.publishes_to_all])
                # These come last, since a class without selectors would match their devices in any case.
                public = [answer for answer in answers if answer.case.publishes_to_all]
                in_parallel(lambda answer: _publish_to_all(api, answer), public)
                session.ask(public)
        finally:
            scheduler.kill()
    return answers


def with_uids(answer, value):
    return json.loads(re.sub(r"uid-of-([\w-]+)", lambda found: answer.uids[found[1]], json.dumps(value)))


class _Session:
    def __init__(self, api, extender, events):
        self._api, self._extender, self._events = api, extender, events
        self._sentinel_seeds = count(-1, -1)

    def ask(self, answers):
        self._await_caches()
        for turns in zip_longest(*([(answer, *step) for step in answer.route] for answer in answers)):
            self._take_turns([turn for turn in turns if turn])

    def _await_caches(self):
        """Waits until the scheduler has seen a new slice, and so all that came before it."""
        case = Case(next(self._sentinel_seeds))
        devices.sentinel(case)
        answer = _create_cluster(self._api, case, [])
        for _ in range(_MOST_SENTINELS):
            probe = case.add_companion(replica=True)
            answer.probes = [_create_probe(self._api, case, probe)]
            self._take_turns([(answer, name_of(probe), "")])
            if answer.fits_on[name_of(probe)]:
                return
        raise SandboxError("the scheduler never saw a new slice")

    def _take_turns(self, turns):
        """Lets one probe of each case be scheduled, and waits until each is bound or turned down."""
        self._extender.chosen.update((name, node) for _, name, node in turns)
        waiting = {name: answer for answer, name, _ in turns}
        ungated = {"spec": {"schedulingGates": None}}
        in_parallel(lambda name: self._api.patch(f"/api/v1/namespaces/shop/pods/{name}", ungated), list(waiting))
        while waiting:
            if not (line := next(self._events, None)):
                raise SandboxError(f"the scheduler never looked at {', '.join(waiting)}")
            pod = json.loads(line)["object"]
            name, conditions = name_of(pod), pod["status"].get("conditions", [])
            outcome = next((each for each in conditions if each.get("reason") != "SchedulingGated"), None)
            if outcome and (answer := waiting.pop(name, None)):
                answer.fits_on[name] = self._extender.passed.get(name, set())
                if outcome.get("reason") == "SchedulerError":
                    # Only the search for devices may end in an error: any other is a fault of this set-up.
                    if 'running "DynamicResources" filter plugin' not in outcome["message"]:
                        raise SandboxError(f"the scheduler failed on {name}: {outcome['message']}")
                    answer.errors[name] = outcome["message"]


def _create_cluster(api, case, shared):
    probes = [_create_probe(api, case, probe) for probe in case.probes]
    residents = [_create(api, pod) for pod in case.residents]
    uids = {name_of(pod): pod["metadata"]["uid"] for pod in (*probes, *residents)}
    answer = Answer(case, [*shared, *residents], probes, uids)
    for node in case.nodes:
        node["metadata"]["labels"][_CASE_LABEL] = f"{case.prefix}x"
    private = [manifest for manifest in (*case.nodes, *case.others) if not _is_public(manifest)]
    answer.objects += [_create(api, manifest) for manifest in with_uids(answer, private)]
    # The planner is asked before these are created.
    answer.objects += filter(_is_public, case.others)
    return answer


def _is_public(manifest):
    return manifest.get("spec", {}).get("allNodes")


def _publish_to_all(api, answer):
    for manifest in filter(_is_public, answer.case.others):
        api.create(manifest)


def _create_probe(api, case, probe):
    """A gate holds it back until its turn. What is returned has neither that nor the selector for its case."""
    selector = probe["spec"].get("nodeSelector", {})
    extra = {"schedulingGates": [{"name": "turn"}], "nodeSelector": selector | {_CASE_LABEL: f"{case.prefix}x"}}
    stored = _create(api, probe | {"spec": probe["spec"] | extra})
    del stored["spec"]["schedulingGates"], stored["spec"]["nodeSelector"][_CASE_LABEL]
    return stored


def _create(api, manifest):
    stored = api.create(manifest)
    path = f"{collection_path(manifest)}/{name_of(manifest)}"
    if "status" in manifest and manifest["kind"] != "Node":
        stored = api.patch(f"{path}/status", {"status": manifest["status"]})
    if grace := manifest["metadata"].get("deletionGracePeriodSeconds"):
        stored = api.request("DELETE", path, {"gracePeriodSeconds": grace})
    return stored


def _start_scheduler(plane, extender_url):
    plugins = {
        "postFilter": {"disabled": [{"name": "*"}]},
        # It would wait for a provisioner. The volumes that it chose stay reserved in the scheduler's cache.
        "preBind": {"disabled": [{"name": "VolumeBinding"}]},
    }
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 5000, "burst": 5000},
        "leaderElection": {"leaderElect": False},
        "percentageOfNodesToScore": 100,
        "parallelism": 1,
        # With the feature gate below, this gives each probe a single try.
        "podInitialBackoffSeconds": _WATCH_SECONDS,
        "podMaxBackoffSeconds": _WATCH_SECONDS,
        "profiles": [{"schedulerName": name, "plugins": plugins} for name in SCHEDULERS],
        "extenders": [
            {"urlPrefix": extender_url, "filterVerb": "filter", "nodeCacheCapable": True, "httpTimeout": "90s"}
        ],
    }
    path = plane.folder / "scheduler.json"
    path.write_text(json.dumps(config))
    flags = [f"--config={path}", "--secure-port=0", "--feature-gates=SchedulerPopFromBackoffQ=false"]
    return Child([find_program("kube-scheduler"), *flags], plane.folder / "scheduler.log")


@dataclass
class _Extender:
    url: str = ""
    # Both by the name of a probe.
    chosen: dict[str, str] = field(default_factory=dict)
    passed: dict[str, set[str]] = field(default_factory=dict)


@contextmanager
def _extender():
    extender = _Extender()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            name, nodes = name_of(request["Pod"]), request["NodeNames"]
            extender.passed.setdefault(name, set(nodes))
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"NodeNames": [n for n in nodes if n == extender.chosen[name]]}).encode())

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, kwargs={"poll_interval": 0.05}, daemon=True).start()
        extender.url = f"http://127.0.0.1:{server.server_port}"
        try:
            yield extender
        finally:
            server.shutdown()
