"""What the first release stored, and what its workers can still do, on today's schema."""

from contextlib import closing
from datetime import UTC, datetime
from pathlib import Path

from alembic import command
from alembic.config import Config
from sqlalchemy import Boolean, DateTime, Integer, MetaData, insert, select, text
from sqlalchemy.types import JSON

from migrations import upgrade
from models import actions, deletions, evictions
from models.database import Database
from models.states import Phase, State

STORED = {
    "node_groups": {"id": "a"},
    "node_deletions": {"id": 1, "node_name": "a-0", "state": "draining", "phase": "evictions", "reason": "empty"},
    "evictions": {"id": 1, "deletion_id": 1, "pod_name": "web-0", "state": "refused", "reason": "drain"},
    "operator_actions": {"id": 1, "action": "pause"},
}
SAMPLES = ((Boolean, False), (Integer, 1), (DateTime, datetime(2026, 1, 1, tzinfo=UTC)), (JSON, {}), (object, "a"))
# How a worker of that release takes a row.
OLD_CLAIM = "UPDATE {} SET claimed = true, version = version + 1"


def test_open_work_and_a_pause_survive_and_old_workers_can_finish_their_own(url):
    with closing(Database(url)) as database:
        with database.write() as tx:
            config = Config(attributes={"connection": (connection := tx.session.connection())})
            config.set_main_option("script_location", str(Path(upgrade.__file__).parent))
            command.upgrade(config, "0001")
            (old := MetaData()).reflect(connection)
            for name, values in STORED.items():
                required = [column for column in old.tables[name].columns if not column.nullable]
                samples = {c.name: next(v for kind, v in SAMPLES if isinstance(c.type, kind)) for c in required}
                connection.execute(insert(old.tables[name]).values(samples | values))
            connection.execute(text("UPDATE installation SET paused = true"))
            before = {name: connection.execute(select(old.tables[name])).all() for name in STORED}

        upgrade.upgrade(url)

        with database.write() as tx:
            assert {name: tx.session.execute(select(old.tables[name])).all() for name in STORED} == before
            (row,) = deletions.open_rows(tx)
            assert (row.state, row.phase, row.awaits_jobs) == (State.DRAINING, Phase.EVICTIONS, False)
            assert evictions.open_evictions(tx) == []
            assert (actions.end_timed_pauses(tx), len(actions.pauses(tx))) == (False, 1)
            for table in ("node_deletions", "evictions"):
                assert tx.session.execute(text(OLD_CLAIM.format(table))).rowcount == 1
