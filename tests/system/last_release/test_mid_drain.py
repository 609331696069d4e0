"""Today's code finishes the work that the first release was killed in.

`mid_drain.yaml` was made by running that release, with `--node-deletion-batcher-interval=6s`, on the cluster of
`scene.build`. The API proxy refused the evictions of db-0 and api-0 and the taint of planned-0, an operator cancelled
cancelled-0, the cloud held its reply about unsure-0, and growing-0 never booted. Then every process got SIGKILL, and
the marks on the nodes and every row were written out. NULLs are left out, UIDs are placeholders, and the loop's host is
renamed. Nothing else was changed, and nothing in it should be.
"""

import json
import re
import time
from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

import yaml
from alembic import command
from alembic.config import Config
from sqlalchemy import DateTime, MetaData, Text, delete, insert, select

from migrations import upgrade
from models.database import Database
from sandbox.api import pod_path
from tests.system.last_release import scene
from tests.system.scenes import NO_SECOND_TRY, await_clean_end, await_ends, await_running, timeline

STORED = Path(__file__).with_name("mid_drain.yaml").read_text()
AS_KILLED = yaml.safe_load(STORED)
# Their rows are only ever added to.
RECORDS = ("deletion_events", "scale_up_events", "scale_up_pods", "failures", "operator_actions")


def bring_to_the_kill(world):
    """Returns the UIDs, those of the objects that have gone included."""
    scene.build(world)
    for name in ("drained", "planned"):
        world.group(name, 1)
    scene.want_a_node(world)
    uids = scene.uids(world)
    for node, marks in AS_KILLED["marks"].items():
        world.patch_node(node, marks)
    for pod in ("slow-0", "web-0"):
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        world.api.request("POST", f"{pod_path(pod)}/eviction", eviction)
    for name in ("deleted", "unsure"):
        world.cloud.delete(world.cloud.groups[name], (f"{name}-0",))
    world.until(lambda: "deleted-0" not in world.nodes and "web-0" not in world.pods, "the old release's work")
    await_running(world, "slow", 1)
    return uids


def load(database, uids):
    """Builds schema 0001 and fills it, as if the kill had been just now. Returns its tables."""
    shift = time.time() - AS_KILLED["killed_at"]
    text = re.sub(r"<\w+:[\w-]+>", lambda found: uids.get(found[0], found[0]), STORED)
    text = re.sub(r"\b\d{10}\.\d+", lambda found: f"{float(found[0]) + shift:.3f}", text)

    def stored(column, value):
        if isinstance(column.type, DateTime):
            return datetime.fromtimestamp(datetime.fromisoformat(f"{value}Z").timestamp() + shift, UTC)
        return json.dumps(value) if isinstance(column.type, Text) and not isinstance(value, str) else value

    with database.write() as tx:
        config = Config(attributes={"connection": (connection := tx.session.connection())})
        config.set_main_option("script_location", str(Path(upgrade.__file__).parent))
        command.upgrade(config, "0001")
        (schema := MetaData()).reflect(connection)
        connection.execute(delete(schema.tables["installation"]))
        for name, rows in yaml.safe_load(text)["tables"].items():
            table = schema.tables[name]
            for row in rows:
                connection.execute(insert(table).values({key: stored(table.c[key], row[key]) for key in row}))
            if connection.dialect.name == "postgresql" and "id" in table.c and table.c.id.server_default is not None:
                connection.exec_driver_sql(f"SELECT setval('{name}_id_seq', max(id)) FROM {name}")
    return {name: schema.tables[name] for name in AS_KILLED["tables"]}


def contents(database, tables):
    with database.read() as tx:
        queries = {name: select(table).order_by(*table.primary_key) for name, table in tables.items()}
        return {name: tx.session.execute(query).all() for name, query in queries.items()}


def test_a_database_left_in_mid_drain_opens_whole_and_its_work_is_finished(world, installation, url, ebbtide):
    uids = bring_to_the_kill(world)
    with closing(Database(url)) as database:
        tables = load(database, uids)
        before = contents(database, tables)

        ebbtide("db", "upgrade")

        assert contents(database, tables) == before
        assert ebbtide.json("status")["loops"][0]["holder"] == before["loops"][0].holder
        world.cloud.increase(world.cloud.groups["growing"], 1)
        installation.run(node_deletion_batcher_interval="1s", max_node_age="1h", **NO_SECOND_TRY)
        world.until(lambda: "refused-0" in world.cloud.deleted, "the refused drain to be finished")
        assert installation.states()["stopping-0"] == "draining"
        world.api.delete(pod_path("slow-0"), gracePeriodSeconds=0)
        world.cloud.let_go("unsure-0")
        gone = [f"{name}-0" for name in ("deleted", "unsure", "stopping", "refused", "drained", "planned")]
        await_clean_end(world, installation, gone)
        (scale_up,) = await_ends(world, installation, "growing")
        for app in ("slow", "web", "db", "api"):
            await_running(world, app, 1)
        after = contents(database, tables)

    # The very rows were finished, and no work was done again.
    ends = {row.id: "aborted" if row.node_name == "cancelled-0" else "deleted" for row in before["node_deletions"]}
    assert {row.id: row.state for row in after["node_deletions"]} == ends
    for row in (row for row in installation.deletions() if row["state"] == "deleted"):
        assert timeline(installation, row) == ["planned", "draining", "drained", "deleting", "deleted"]
    evictions = {row.pod_name: (row.id, row.state) for row in after["evictions"]}
    assert evictions == {
        r.pod_name: (r.id, "refused" if r.pod_name == "api-0" else "evicted") for r in before["evictions"]
    }
    assert sorted(each.name for each in world.referee.evictions) == ["db-0", "slow-0", "web-0"]
    called = sorted(node for call in world.cloud.deletes for node in call.nodes)
    assert called == ["drained-0", "planned-0", "refused-0", "stopping-0"]
    assert (scale_up["state"], world.cloud.increases) == ("fulfilled", [])
    # What was on record still is.
    assert {name: after[name][: len(before[name])] for name in RECORDS} == {name: before[name] for name in RECORDS}
    assert (after["node_deletions"][0], after["deletion_batches"][0]) == (
        before["node_deletions"][0],
        before["deletion_batches"][0],
    )
    counted = {(row.name, row.labels): row.value for row in after["counters"]}
    assert all(counted[row.name, row.labels] >= row.value for row in before["counters"])
    assert "it is needed" in ebbtide("show", "cancelled-0").out
