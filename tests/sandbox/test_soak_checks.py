"""The soak's checks of replacements have to fail when they should, and excuse no more than they say."""

from copy import deepcopy
from datetime import UTC, datetime

import pytest

from benchmarks.soak.audit_replacements import evictions_ahead_of_room, lost_successors, needless_orders
from benchmarks.soak.room import MAINTENANCE_TAINT, SPOT_TAINT, RoomWatch
from ebbtide.cluster import keys
from sandbox.cloud import Group
from sandbox.manifests import only_in, pod


def at(seconds):
    return datetime.fromtimestamp(seconds, UTC)


class Story:
    """Feeds the watch. It begins with web-0 and web-1, which each fill a node, on r-0 and r-1."""

    def __init__(self):
        self.now, self.objects, self.deletions = 0, {}, []
        self.watch = RoomWatch(lambda: self.now)
        for number in range(2):
            self.node(f"r-{number}")
            self.pod(f"web-{number}", f"r-{number}")
        self.wait(1000)

    def wait(self, seconds):
        self.now += seconds

    def node(self, name, is_ready=True):
        self._set(name, Group(name[0], 0, 9, {"cpu": "4"}, {}, [], False).node(name, is_ready=is_ready))

    def taint(self, name, key):
        node = deepcopy(self.objects[name])
        node["spec"]["taints"].append({"key": key, "effect": "NoSchedule"})
        self._set(name, node)

    def plan(self, name):
        self.deletions.append({"node_name": name, "created_at": at(self.now)})
        self.taint(name, keys.HARD_TAINT)

    def pod(self, name, node=""):
        spec = only_in("r", cpu=3000, nodeName=node, terminationGracePeriodSeconds=30)
        self._set(name, pod(name, spec, uid=name, labels={"app": name.partition("-")[0]}) | {"status": {}})

    def evict(self, name):
        evicted = deepcopy(self.objects[name]) | {"status": {"conditions": [{"reason": "EvictionByEvictionAPI"}]}}
        evicted["metadata"]["deletionTimestamp"] = "now"
        self._set(name, evicted)

    def _set(self, name, after):
        (self.watch.on_node if after["kind"] == "Node" else self.watch.on_pod)(self.objects.get(name), after)
        self.objects[name] = after


SUCCESSOR, PLAN, EVICT = ("node", "r-2"), ("plan", "r-0"), ("evict", "web-0")
OTHER_DRAIN = [("plan", "r-1"), ("evict", "web-1")]
STORIES = {
    "a Ready successor": ([SUCCESSOR, PLAN], True),
    "no successor": ([PLAN], False),
    "a successor that is not Ready": ([("node", "r-2", False), PLAN], False),
    "a successor with a start-up taint": ([SUCCESSOR, ("taint", "r-2", "starting"), PLAN], False),
    "a successor in the wrong group": ([("node", "s-0"), PLAN], False),
    "room taken after the check": ([SUCCESSOR, PLAN, ("pod", "other", "r-2"), ("wait", 30)], True),
    "room taken before the check": ([SUCCESSOR, ("pod", "other", "r-2"), ("wait", 30), PLAN], False),
    "a successor interrupted after the check": ([SUCCESSOR, PLAN, ("taint", "r-2", SPOT_TAINT)], True),
    "a successor interrupted before the check": ([SUCCESSOR, ("taint", "r-2", SPOT_TAINT), ("wait", 30), PLAN], False),
    "a successor that ebbtide closed": ([SUCCESSOR, PLAN, ("plan", "r-2")], False),
    "room for one of two": ([SUCCESSOR, PLAN, *OTHER_DRAIN], False),
    "room that another drain's pod awaits": ([SUCCESSOR, PLAN, *OTHER_DRAIN, ("pod", "web-2")], False),
    "room that another drain's pod took": ([SUCCESSOR, PLAN, *OTHER_DRAIN, ("pod", "web-2", "r-2")], False),
    "room for both": ([SUCCESSOR, ("node", "r-3"), PLAN, *OTHER_DRAIN, ("pod", "web-2", "r-2")], True),
    "a deadline that is near": ([("taint", "r-0", SPOT_TAINT), ("wait", 80), PLAN], True),
    "a deadline that is far": ([("taint", "r-0", SPOT_TAINT), ("wait", 60), PLAN], False),
    "a notice without a deadline": ([("taint", "r-0", MAINTENANCE_TAINT), ("wait", 600), PLAN], False),
}


@pytest.mark.parametrize(("steps", "is_allowed"), STORIES.values(), ids=STORIES)
def test_an_eviction_needs_room_or_an_excuse(steps, is_allowed):
    story = Story()
    for method, *arguments in [*steps, EVICT]:
        getattr(story, method)(*arguments)

    found = list(evictions_ahead_of_room(story.watch.shortages, story.deletions))

    assert found == ([] if is_allowed else ["web-0 was evicted from r-0 ahead of its room"])


def order(number, created, finished, state="fulfilled"):
    times = {"created_at": at(created), "finished_at": at(finished)}
    return {"id": number, "replacement_id": 1, "node_group": "r", "state": state, "instances": '["i-2"]', **times}


@pytest.mark.parametrize(
    ("first", "changes", "complaint"),
    [
        (order(1, 100, 110), [], "without cause"),
        (order(1, 100, 110), [(50, "r", ""), (115, "a", ""), (115, "r", "r-0")], "without cause"),
        (order(1, 100, 110), [(115, "s", "")], None),
        (order(1, 100, 110, "failed"), [], None),
        (order(1, 100, 130, "failed"), [(115, "r", "")], "while its last order was open"),
    ],
)
def test_a_second_order_needs_a_cause(first, changes, complaint):
    old_nodes = [{"replacement_id": 1, "node_name": "r-0", "node_group": "r"}]

    found = list(needless_orders([first, order(2, 120, 140)], set(), old_nodes, changes))

    assert found == ([f"replacement 1 ordered again {complaint}"] if complaint else [])


@pytest.mark.parametrize(
    ("reason", "created", "count"), [("empty", 150, 1), ("empty", 200, 0), ("interrupted", 150, 0)]
)
def test_a_successor_is_not_unneeded_while_its_replacement_is_open(reason, created, count):
    deletion = {"node_name": "r-2", "provider_id": "i-2", "reason": reason, "created_at": at(created)}

    assert len(list(lost_successors({1: {"finished_at": at(200)}}, [order(1, 100, 110)], [deletion]))) == count
