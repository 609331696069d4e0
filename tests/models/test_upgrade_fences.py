"""What the database refuses the first release. The statements are those by which it takes a row and the lease."""

from contextlib import nullcontext

import pytest
from sqlalchemy import update
from sqlalchemy.exc import IntegrityError

from ebbtide.planner.results import ScaleUpPlan
from ebbtide.settings import Settings
from models import deletions, loops, replacements, scale_ups
from models.states import Mode, ReplacementState
from models.tables import Deletion, Eviction, Loop, ScaleUp
from tests.support import rows
from tests.support.fences import open_replacement


def old_worker_claims(database, kind, *, in_seconds=0):
    with rows.ago(database, -in_seconds) as tx:
        claim = update(kind).values(claimed=True, version=kind.version + 1, next_step_at=tx.now + 6)
        assert tx.session.execute(claim).rowcount == 1


def old_loop_leads(database, *, in_seconds=0):
    with rows.ago(database, -in_seconds) as tx:
        lease = update(Loop).where(Loop.mode == Mode.LIVE).values(holder="old", lease_expires_at=tx.now + 6)
        assert tx.session.execute(lease).rowcount == 1


def refused(constraint):
    return pytest.raises(IntegrityError, match=f"ck_{constraint}")


def test_an_old_worker_gets_a_replacements_rows_only_once_it_would_give_them_up(database):
    with rows.ago(database, 0) as tx:
        plan = ScaleUpPlan("a", 1, 1, [], "to replace a-0")
        made = [rows.deletion(tx, "a-0", "planned"), scale_ups.begin(tx, plan, dry_run=False, replacement_id=1)]

    for row in made:
        kind, left = type(row), row.deadline_at - tx.now
        for early in (0, left - 1):
            with refused(f"{kind.__tablename__}_needs_a_newer_worker"):
                old_worker_claims(database, kind, in_seconds=early)
        old_worker_claims(database, kind, in_seconds=left + 5)


def test_an_old_worker_never_gets_evicting_work_that_has_no_deadline(database):
    with rows.ago(database, 0) as tx:
        assert rows.deletion(tx, "a-0", "draining").deadline_at is None
        rows.eviction(tx, "shop/web-0", "a-1")

    for kind in (Deletion, Eviction):
        with refused(f"{kind.__tablename__}_needs_a_newer_worker"):
            old_worker_claims(database, kind, in_seconds=rows.DAY)


def test_an_old_worker_can_roll_a_drain_back_and_add_nodes_for_pods(database):
    with rows.ago(database, 0) as tx:
        deletions.cancel(tx, rows.deletion(tx, "a-0", "draining"), "going back to the last release")
        rows.scale_up(tx, "a", "shop/web-0", state="provisioning")

    old_worker_claims(database, Deletion)
    old_worker_claims(database, ScaleUp)


@pytest.mark.parametrize("dry_run", [False, True])
def test_an_old_loop_is_refused_from_the_moment_that_a_real_replacement_begins(database, dry_run):
    with rows.ago(database, 10) as tx:
        loops.hold_lease(tx, "new", "cluster", Settings())
        open_replacement(tx, "a-0").dry_run = dry_run
        loops.update_fence(tx, loops.leased(tx))

    with nullcontext() if dry_run else refused("loops_needs_a_newer_loop"):
        old_loop_leads(database)


def test_new_loops_pass_the_fence_on_and_it_expires_without_them(database):
    with rows.ago(database, 100) as tx:
        open_replacement(tx, "a-0")
        assert loops.hold_lease(tx, "first", "cluster", Settings())
    with rows.ago(database, 0) as tx:
        assert loops.hold_lease(tx, "second", "cluster", Settings())
        loops.release_lease(tx, "second", Mode.LIVE)
        loops.lift_needless_fence(tx)

    with refused("loops_needs_a_newer_loop"):
        old_loop_leads(database, in_seconds=60)
    old_loop_leads(database, in_seconds=loops.FENCE_SECONDS)

    with rows.ago(database, -loops.FENCE_SECONDS - 10) as tx:
        assert not loops.is_fenced(tx)
        assert loops.hold_lease(tx, "third", "cluster", Settings())
        assert loops.is_fenced(tx)


def test_the_fence_is_lifted_with_the_last_replacement(database):
    with rows.ago(database, 10) as tx:
        row = open_replacement(tx, "a-0")
        loops.hold_lease(tx, "new", "cluster", Settings())
        replacements.end_part(tx, row.old_nodes[0], ReplacementState.ABORTED, "it is no longer due")
        loops.hold_lease(tx, "new", "cluster", Settings())

    old_loop_leads(database)
