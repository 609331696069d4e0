"""What a drain waits for before it evicts, and how long it may take."""

import pytest

from ebbtide.settings import Settings
from models.states import MarkAction
from models.tables import MarkChange
from tests.support import rows
from workers.scale_down.drain.stages import longest_drain, oldest_plan_with_unseen_taints

DELAY = 5


@pytest.mark.parametrize(
    ("state", "tainted_ago", "dry_run", "is_unseen"),
    [
        ("planned", None, False, True),
        ("planned", None, True, False),
        ("draining", DELAY - 1, False, True),
        ("draining", DELAY + 1, False, False),
        ("failed", DELAY - 1, False, False),
    ],
)
def test_a_hard_taint_is_unseen_until_the_delay_has_passed(database, state, tainted_ago, dry_run, is_unseen):
    with rows.ago(database, 0) as tx:
        row = rows.deletion(tx, "a-0", state, dry_run=dry_run)
        row.tainted_at = tainted_ago and tx.now - tainted_ago

        assert (oldest_plan_with_unseen_taints(tx, DELAY) is not None) is is_unseen


def test_only_urgent_soft_taints_are_awaited_and_the_oldest_plan_counts(database):
    with rows.ago(database, 0) as tx:
        rows.deletion(tx, "a-0", "planned")
        for node, urgent, created_at in (("a-1", False, 100.0), ("a-2", True, 200.0), ("a-3", True, 300.0)):
            names = {"node_name": node, "node_uid": node, "node_group": "a"}
            tx.session.add(MarkChange(action=MarkAction.SOFT_TAINT, urgent=urgent, created_at=created_at, **names))

        assert oldest_plan_with_unseen_taints(tx, DELAY) == 200.0


@pytest.mark.parametrize(
    ("setting", "times_counted"),
    [
        ("node_delete_delay_after_taint", 1),
        ("max_pod_eviction_time", 2),
        ("max_graceful_termination_sec", 3),
        ("scan_interval", 2),
        ("max_volume_detach_time", 1),
        ("node_deletion_delay_timeout", 1),
    ],
)
def test_every_wait_of_a_drain_moves_its_deadline(setting, times_counted):
    longer = Settings(**{setting: getattr(Settings(), setting) + 100})
    assert longest_drain(longer) - longest_drain(Settings()) == 100 * times_counted
