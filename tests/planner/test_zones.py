from collections import Counter

import pytest

from ebbtide.planner.reasons import Code
from tests.planner.manifests import HOSTNAME, ZONE, haven, live, node, pod, preview, spread, term

PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


def softly(key=ZONE):
    return {"topologySpreadConstraints": [spread("web", key, whenUnsatisfiable="ScheduleAnyway")]}


def rather_apart(key=ZONE):
    return {"affinity": {"podAntiAffinity": {PREFERRED: [{"weight": 1, "podAffinityTerm": term("web", key)}]}}}


def nodes(*names):
    """A node's zone is its first letter."""
    return [node(name, labels={ZONE: name[0]}) for name in names]


def zones_left(outcome):
    return Counter(name[0] for name in outcome.verdicts.keys() - outcome.unneeded)


@pytest.mark.parametrize("plan", [preview, live])
@pytest.mark.parametrize(
    ("spec", "zones"),
    [(softly(), 3), (rather_apart(), 3), (softly(HOSTNAME), 1), (rather_apart(HOSTNAME), 1), ({}, 1)],
)
def test_a_workload_that_asks_for_zones_keeps_room_in_each(plan, spec, zones):
    names = ["a1", "a2", "b1", "b2", "c1", "c2"]
    outcome = plan([*nodes(*names), *(pod(f"web-{name}", name, **spec) for name in names)])
    assert list(zones_left(outcome).values()) == [1] * zones


def test_another_zone_will_do_but_not_one_that_it_uses_already():
    items = [haven(labels={ZONE: "a"}), *nodes("b1"), pod("web-0", "haven", **softly()), pod("web-1", "b1", **softly())]
    assert preview(items).codes("b1") == [Code.ZONE_SPREAD]
    assert preview([*items, haven("other", labels={ZONE: "c"})]).moves("b1") == {"web-1": "other"}


def test_among_equal_nodes_the_one_from_the_largest_zone_goes():
    outcome = preview(nodes("a1", "b1", "b2", "b3", "b4", "c1", "c2"), group={"min_size": 3})
    assert zones_left(outcome) == {"a": 1, "b": 1, "c": 1}
