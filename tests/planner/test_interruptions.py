import json
from datetime import UTC, datetime
from email.utils import formatdate

import pytest

from ebbtide.cluster import decoding, kinds
from ebbtide.planner.interruptions import Notice, notice_of
from ebbtide.settings import Settings

NOW, DAY = 1_800_000_000, 86400
HANDLER, GKE = "aws-node-termination-handler/", "cloud.google.com/"
SPOT_ITN, IMPENDING = f"{HANDLER}spot-itn", f"{GKE}impending-node-termination"
REMEDIATOR = "remediator.kubernetes.azure.com/unschedulable"
ONGOING = {f"{GKE}active-node-maintenance": "ONGOING"}
ANY, PREEMPTION = "VMEventScheduled", "PreemptionScheduled"


def stamp(offset):
    return datetime.fromtimestamp(NOW + offset, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def taint(key, added=None, **fields):
    return {"key": key, "effect": "NoSchedule"} | ({} if added is None else {"timeAdded": stamp(added)}) | fields


def condition(name, message="", due=None, *, status="True", since=0):
    if due is not None:
        message += f": {formatdate(NOW + due, usegmt=True)}. For more information, see https://example.com"
    return {"type": name, "status": status, "message": message, "lastTransitionTime": stamp(since)}


def node(*marks, labels=None, created=-DAY):
    manifest = {
        "metadata": {"name": "n", "labels": labels, "creationTimestamp": stamp(created)},
        "spec": {"taints": [mark for mark in marks if "key" in mark]},
        "status": {"conditions": [mark for mark in marks if "type" in mark]},
    }
    decoded = decoding.decode_object(kinds.NODE, json.dumps(manifest).encode())
    assert not decoded.unreadable
    return decoded


def notice(of, *named):
    return notice_of(of, Settings(replace_interrupted_nodes=True, interruption_taint=named), NOW)


@pytest.mark.parametrize(
    ("marked", "seconds"),
    [
        (node(taint(SPOT_ITN)), 120),
        (node(taint(f"{HANDLER}scheduled-maintenance")), None),
        (node(taint(f"{HANDLER}asg-lifecycle-termination", added=-5)), None),
        (node(taint(IMPENDING)), None),
        (node(taint(IMPENDING), labels={f"{GKE}gke-spot": "true"}), 30),
        (node(taint(IMPENDING), labels={f"{GKE}gke-spot": "false"}), None),
        (node(taint(f"{GKE}maintenance-window-started")), None),
        (node(labels=ONGOING), None),
        (node(labels=ONGOING | {f"{GKE}gke-preemptible": "true"}), 30),
        (node(condition(PREEMPTION)), 30),
        (node(condition(PREEMPTION, "Preempt Scheduled", 17)), 17),
        (node(condition(PREEMPTION, "Preempt Started. For more information")), 0),
        (node(condition(ANY, "Preempt Scheduled", -3)), -3),
        (node(condition(ANY, "Redeploy Scheduled", 600)), 600),
        (node(condition(ANY, "Reboot  Scheduled", 7 * DAY)), 7 * DAY),
        (node(condition(ANY, "Terminate Scheduled: . For more information")), None),
        (node(condition(ANY, "Freeze Scheduled. Redeploy Scheduled", 300)), 300),
        (node(condition("RedeployScheduled")), None),
        (node(condition(ANY, "Redeploy")), None),
        (node(taint(REMEDIATOR)), None),
        (node(taint("remediator.aks.microsoft.com/unschedulable")), None),
        (node(taint(REMEDIATOR), condition(ANY, "VM has scheduled event")), None),
        (node(taint(REMEDIATOR), condition(ANY, status="False", since=-3600)), None),
        (node(taint(REMEDIATOR), condition(ANY, "Freeze Scheduled", 5), condition(PREEMPTION)), 30),
    ],
)
def test_each_signal_is_a_notice_with_its_deadline(marked, seconds):
    assert notice(marked).deadline == (None if seconds is None else NOW + seconds)
    assert notice_of(marked, Settings(), NOW) is None


@pytest.mark.parametrize(
    "marked",
    [
        node(),
        node(taint(f"{HANDLER}rebalance-recommendation"), taint("node.kubernetes.io/unschedulable")),
        node(labels={f"{GKE}scheduled-maintenance-time": str(NOW + 3 * DAY), f"{GKE}gke-spot": "true"}),
        node(labels={f"{GKE}active-node-maintenance": "DONE"}),
        node(condition(ANY, "Freeze Scheduled", 900)),
        node(condition(ANY, "Freeze Started"), taint(REMEDIATOR)),
        node(condition(ANY, "Freeze Scheduled: . Avoids a Reboot of the host")),
        node(condition("FreezeScheduled"), taint(REMEDIATOR)),
        node(condition(ANY, "Freeze"), taint(REMEDIATOR)),
        node(condition(ANY, "VM has no scheduled event", status="False", since=-20), taint(REMEDIATOR)),
        node(condition(ANY, "VM has scheduled event")),
        node(condition(ANY, "Redeploy Canceled")),
        node(condition(ANY, "Preempt Scheduled", 20, status="False")),
        node(condition(PREEMPTION, "Preempt Scheduled", 20, status="Unknown")),
        node(condition(PREEMPTION, "SpotRebalanceRecommendation Advisory", 20), taint(REMEDIATOR)),
        node(condition("KernelDeadlock", "Reboot Scheduled", 20)),
    ],
)
def test_what_takes_no_machine_away_is_no_notice(marked):
    assert notice(marked) is None


@pytest.mark.parametrize(
    ("marked", "seconds"),
    [
        (node(taint(SPOT_ITN, added=-50)), 70),
        (node(taint(SPOT_ITN, added=-200)), -80),
        (node(taint(SPOT_ITN, added=50)), 120),
        (node(taint(SPOT_ITN, added=-3600)), 120),
        (node(taint(SPOT_ITN, added=-50), created=-40), 120),
        (node(taint(SPOT_ITN, timeAdded="yesterday")), 120),
        (node(taint(SPOT_ITN, timeAdded=stamp(-50).removesuffix("Z"))), 120),
        (node(taint(SPOT_ITN), taint("other", added=-50)), 120),
        (node(condition(PREEMPTION, since=-10)), 20),
        (node(condition(PREEMPTION, since=-3600)), 30),
        (node(condition(PREEMPTION, "Preempt Scheduled: Mon, 99 Foo 2026 19:01:45 GMT")), 30),
        (node(condition(ANY, "Redeploy Scheduled: Fri, 15 Jan 2027 08:10:00 PST")), None),
        (node(condition(ANY, "Redeploy Scheduled", -3600)), None),
    ],
)
def test_a_stated_time_counts_if_it_is_plausible(marked, seconds):
    assert notice(marked).deadline == (None if seconds is None else NOW + seconds)


def test_the_earliest_known_deadline_wins():
    marks = [taint(f"{HANDLER}scheduled-maintenance"), taint(SPOT_ITN), condition(ANY, "Reboot Scheduled", 900)]

    assert notice(node(*marks)) == Notice(f"the taint {SPOT_ITN}", NOW + 120)
    assert notice(node(*marks, condition(PREEMPTION))) == Notice(f"the condition {PREEMPTION} (Preempt)", NOW + 30)


@pytest.mark.parametrize(
    ("named", "matches"),
    [
        ("a.io/b", True),
        ("a.io/b=c", True),
        ("a.io/b:NoSchedule", True),
        ("a.io/b=c:NoSchedule", True),
        ("a.io/b=d", False),
        ("a.io/b=", False),
        ("a.io/b=c:NoExecute", False),
        ("b", False),
    ],
)
def test_a_named_taint_must_match_in_every_part_that_was_given(named, matches):
    found = notice(node(taint("a.io/b", added=-5, value="c")), "other", named)

    assert found == (Notice("the taint a.io/b") if matches else None)


def test_naming_a_clouds_taint_keeps_its_deadline_and_overrides_its_exceptions():
    assert notice(node(taint(SPOT_ITN)), SPOT_ITN).deadline == NOW + 120
    assert notice(node(taint(REMEDIATOR), condition(ANY, "Freeze Scheduled")), REMEDIATOR)
