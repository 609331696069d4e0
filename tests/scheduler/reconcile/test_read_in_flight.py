"""What the loop tells the planner of stored work, on both databases."""

import pytest

from ebbtide.cluster.objects import Pod, Shape
from models import evictions
from models.states import EvictionReason
from scheduler.reconcile.read_in_flight import read_in_flight


@pytest.mark.parametrize(("pvcs", "lasting"), [((), ()), (("data", "db-0-tmp", "logs"), ("data", "logs"))])
def test_an_evicted_pod_is_remembered_with_the_pvcs_that_outlive_it(database, pvcs, lasting):
    pod = Pod(name="db-0", node_name="a-0", pvcs=pvcs, shape=Shape(namespace="shop", ephemeral_volumes=("tmp",)))
    with database.write() as tx:
        tx.session.add(evictions.describe(pod, "a", EvictionReason.REBALANCE, 30, tx.now))

    with database.read() as tx:
        assert [entry.pvcs for entry in read_in_flight(tx, [], 0).evicted] == [lasting]
