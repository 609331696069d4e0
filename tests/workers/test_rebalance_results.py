"""What the rebalance step reports when it evicts nothing."""

import pytest

from ebbtide.cluster import api
from models import actions, evictions
from models.database import DatabaseUnavailable
from models.states import EvictionReason
from tests.providers.steps import Steps
from workers.engine.queues import Task
from workers.engine.task_results import StepRetried, report
from workers.protection import Protection
from workers.tasks import take_step


@pytest.fixture
def steps(world, database, database_url, tmp_path, no_messages):
    steps = Steps(None, "a", kubeconfig=str(world.plane.kubeconfig), database_url=database_url, state_dir=str(tmp_path))
    yield steps
    steps.database.close()


def rebalance_a_pod(world, steps):
    (node,) = world.group("a", 1)
    world.pod("hot", on=node)
    (pod,) = api.pods_on(steps.client, node)
    with steps.database.write() as tx:
        tx.session.add(row := evictions.describe(pod, "a", EvictionReason.REBALANCE, 30, tx.now))
        row.next_step_at = tx.now
    return repr(report(lambda: take_step(steps, Task.REBALANCE, [[row.id, row.version]])))


def test_an_error_is_reported_although_every_row_was_decided_before_it(world, steps, monkeypatch):
    def lose_the_database(*_):
        raise DatabaseUnavailable("the connection was lost")

    monkeypatch.setattr(Protection, "admit", lose_the_database)

    with pytest.raises(StepRetried, match="the connection was lost"):
        rebalance_a_pod(world, steps)


def test_a_pause_is_given_as_the_reason(world, steps):
    with steps.database.write() as tx:
        actions.pause(tx, actions.Signature("ada"), scale_up_too=False)

    assert rebalance_a_pod(world, steps) == "did not evict pod default/hot: ebbtide was paused"
