import contextlib
import itertools
import time

import pytest

from ebbtide.cluster import keys
from ebbtide.providers.base import InstanceState
from ebbtide.settings import Settings
from migrations.upgrade import upgrade
from models import loops
from models.states import Mode
from models.tables import Loop, NodeGroup
from scheduler.leadership.database_lease import DatabaseLease
from scheduler.leadership.kubernetes_lease import timing
from tests.scheduler.observability.watching import LEASE, Scrape, get, lease_holder, rival_renews, subjects
from tests.support.fences import open_replacement
from tests.system.scenes import marks_on
from workers.engine.claims import CLAIM_SECONDS
from workers.engine.runtime import Runtime


@pytest.fixture
def start_lease(world, api_proxy, tmp_path):
    """Starts the leases of loops that share a database, without the loops."""
    url = f"sqlite:///{tmp_path / 'ebbtide.db'}"
    upgrade(url)
    with contextlib.ExitStack() as running:

        def start(may_hold=lambda: True, **flags):
            where = {"kubeconfig": str(api_proxy.kubeconfig), "database_url": url, "state_dir": str(tmp_path)}
            runtime = Runtime(Settings(**where, **{"leader_elect_retry_period": 0.2} | flags))
            running.callback(runtime.database.close)
            lease = DatabaseLease(runtime, may_hold, lambda: None)
            lease.start()
            running.callback(lease.stop)
            return lease, runtime.database

        yield start


def is_leased(database):
    with database.read() as tx:
        return loops.leased(tx) is not None


@pytest.mark.parametrize(
    ("duration", "deadline", "retry", "expected"),
    [(15, 10, 2, (15, 9)), (137, 107, 26, (137, 107)), (60, 59, 2, (60, 54)), (4, 3, 0.5, (8, 2)), (3, 2, 1, (8, 2))],
)
def test_a_renewal_buys_no_time_in_which_a_rival_could_act(duration, deadline, retry, expected):
    flags = {"lease_duration": duration, "renew_deadline": deadline, "retry_period": retry}

    assert timing(Settings(**{f"leader_elect_{name}": value for name, value in flags.items()})) == expected


def test_workers_lose_their_leave_well_before_an_unrenewed_lease_expires(world, api_proxy, start_lease):
    lease, database = start_lease(leader_elect_lease_duration=8, leader_elect_renew_deadline=7)
    world.until(lambda: lease.held, "the lease")

    api_proxy.refuse("/leases", status=503)
    refused_from = time.time()
    world.until(lambda: not is_leased(database), "the lease in SQL to lapse")

    with database.read() as tx:
        lapsed_at = tx.session.get_one(Loop, Mode.LIVE).lease_expires_at
    assert lapsed_at + CLAIM_SECONDS <= refused_from + world.api.get(LEASE)["spec"]["leaseDurationSeconds"]
    assert not lease.held
    api_proxy.clear()
    world.until(lambda: lease.held, "the lease again")
    assert world.api.get(LEASE)["spec"]["leaseTransitions"] == 0


def test_a_lease_that_a_rival_seizes_is_given_up_and_left_alone(world, start_lease):
    lease, database = start_lease(leader_elect_lease_duration=900, leader_elect_renew_deadline=800)
    world.until(lambda: lease.held, "the lease")

    rival_renews(world, 900)
    world.until(lambda: not is_leased(database), "the lease in SQL to end")
    lease.stop()

    assert lease_holder(world) == "rival"


def test_the_lease_is_kept_while_a_cloud_call_may_still_land(world, start_lease):
    lease, database = start_lease()
    world.until(lambda: lease.held, "the lease")
    with database.write() as tx:
        tx.session.add(NodeGroup(id="a", min_size=0, max_size=1, settles_at=tx.now + 600))

    lease.stop()

    assert not is_leased(database)
    assert lease_holder(world) == lease.holder
    with database.write() as tx:
        tx.session.get_one(NodeGroup, "a").settles_at = 0


def test_of_two_loops_one_holds_both_leases_and_hands_them_to_the_other(world, start_lease):
    loops_ = [start_lease(leader_elect_lease_duration=900)[0] for _ in range(2)]
    first = world.until(lambda: next((each for each in loops_ if each.held), None), "a leader")
    (second,) = set(loops_) - {first}
    world.until(lambda: second.stood_by_at > 0 or second.held, "the other to stand by")
    assert not (first.held and second.held)

    first.stop()

    world.until(lambda: second.held, "the other to lead")
    assert lease_holder(world) == second.holder


def test_an_older_loop_loses_the_lease_that_it_cannot_use_and_no_other_rival_does(world, start_lease, caplog):
    def holds(identity):
        world.api.patch(LEASE, {"spec": {"holderIdentity": identity, "leaseDurationSeconds": 900}})

    def stands_by():
        since = time.monotonic()
        world.until(lambda: lease.stood_by_at > since + 0.5, "it to stand by")
        return lease_holder(world) != lease.holder

    rival_renews(world, 900)
    holds(older := "host:7:0123abcd")
    lease, database = start_lease(leader_elect_renew_deadline=2)
    assert stands_by()
    holds("cluster-autoscaler-5d9f")
    with database.write() as tx:
        open_replacement(tx, "a-0")
        cluster = world.api.get("/api/v1/namespaces/kube-system")["metadata"]["uid"]
        loops.hold_lease(tx, "killed", cluster, Settings(), seconds=0)
    assert stands_by()
    holds("host:7:0123abcdef")
    assert stands_by()

    began = time.monotonic()
    world.api.patch(LEASE, {"spec": {"holderIdentity": older, "leaseDurationSeconds": 3}})
    world.until(lambda: lease_holder(world) == lease.holder, "the Lease to be taken")
    world.until(lambda: lease.held, "it to lead")

    # It did not wait for the Lease to expire, which a live loop would never let it, and yet it waited as long.
    assert "too old for the open replacements" in caplog.text
    assert time.monotonic() > began + 3


def test_it_waits_for_a_rival_then_clears_its_taints_resumes_after_a_kill_and_hands_back(world, installation):
    tainted, soft, by_operator, dying = world.group("a", 4, min_size=4)
    hard_taint = {"key": keys.HARD_TAINT, "value": "1", "effect": "NoSchedule"}
    world.patch_node(soft, {"spec": {"taints": [{"key": keys.SOFT_TAINT, "effect": "PreferNoSchedule"}]}})
    world.patch_node(by_operator, {"spec": {"unschedulable": True, "taints": [hard_taint]}})
    for name in (tainted, dying):
        closing = {"spec": {"unschedulable": True, "taints": [hard_taint]}}
        world.api.patch(f"/api/v1/nodes/{name}?fieldManager=cluster-autoscaler", closing)
    world.cloud.instance(dying).state = InstanceState.DELETING
    world.set_cloud_timeout(1)
    (unneeded,) = world.group("b", 1)
    # Far beyond the tests' patience, so a restart that waited for the Lease to expire would fail.
    installation.flags |= {"leader_elect": True, "leader_elect_lease_duration": "1h"}
    installation.flags |= {"leader_elect_retry_period": "500ms"}
    renewals, stood_by = itertools.count(), []

    def has_outwaited_a_lease():
        # The rival's clock is decades behind, which must not matter.
        rival_renews(world, 4, at=f"2001-01-01T00:00:00.{next(renewals):06}Z")
        if "standing by while rival" in installation.logs():
            stood_by.append(time.monotonic())
        return stood_by and stood_by[-1] > stood_by[0] + 5

    rival_renews(world, 4)
    installation.run()
    world.until(has_outwaited_a_lease, "ebbtide to stand by")
    assert installation.query("SELECT * FROM loops") == []
    assert get(installation.address, "/health-check") == (200, "OK")
    assert Scrape(installation.address).sum("ebbtide_leader") == 0

    world.until(lambda: len(subjects(world, "ClusterAutoscalerCleanup")) == 3, "the rival's taints to be cleared")
    assert world.api.get(LEASE)["spec"]["leaseTransitions"] == 1
    assert [marks_on(world, name) for name in (tainted, by_operator, dying)] == [set(), {"cordon"}, {"taint", "cordon"}]
    assert soft not in world.tainted(keys.SOFT_TAINT)
    world.until(lambda: installation.states() == {unneeded: "deleted"}, "a deletion")

    killed = lease_holder(world)
    installation.kill()
    (later,) = world.group("c", 1)
    run = installation.run()
    world.until(lambda: installation.states().get(later) == "deleted", "work to resume")
    assert lease_holder(world) == installation.query("SELECT holder FROM loops")[0]["holder"] != killed

    world.until(lambda: f"Node {later}" in subjects(world, "ScaleDown"), "its Event")
    assert subjects(world, "ScaleDown") == [f"Node {unneeded}", f"Node {later}"]

    assert run.stop() == 0
    assert not lease_holder(world)
