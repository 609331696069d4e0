import csv
import io
from datetime import datetime

import msgspec
import pytest

from ebbtide.planner.results import GroupHealth
from ebbtide.settings import Settings
from models import deletions, loops, scale_ups
from models.report import GroupReport, Report
from models.states import Mode
from models.tables import Loop
from tests.support.rows import DAY, ago, deletion, eviction, scale_up


def write_past(database):
    with ago(database, 10 * DAY) as tx:
        scale_up(tx, "a", "shop/web-1", "shop/web-2")
    with ago(database, 5 * DAY) as tx:
        deletion(tx, "a-1", "failed", pods=["shop/cart-1"])
    with ago(database, 3 * DAY) as tx:
        deletion(tx, "a-1", "deleted", pods=["shop/web-1", "lab/web-1", "lab/web_x"])
    with ago(database, 3600) as tx:
        eviction(tx, "shop/web-2", "b-1")
    with ago(database, 60) as tx:
        deletion(tx, "b-2", "planned", dry_run=True)


def test_history_filters_each_kind_of_record(database, ebbtide):
    write_past(database)
    ebbtide("pause", "--by=ada")

    def found(*filters):
        entries = ebbtide.json("history", *filters)["history"]
        return [f"{each['kind']} {each['pod'] or each['node'] or each['group'] or each['by']}" for each in entries]

    everything = ["scale-up a", "deletion a-1", "deletion a-1", "eviction shop/web-2", "deletion b-2", "operator ada"]
    assert found() == everything
    assert found("--since=0001-01-01", "--until=9999-12-31T23:59:59.999999Z") == everything
    assert found("--limit=2") == everything[-2:]
    assert found("--since=4d", "--until=30m") == everything[2:4]
    assert found("--node", "node/a-1") == everything[1:3]
    assert found("--group=b") == everything[3:5]
    assert found("--state=failed,Fulfilled", "--state=evicted") == [*everything[:2], everything[3]]
    assert found("--pod=web-1") == ["scale-up shop/web-1", "eviction shop/web-1", "eviction lab/web-1"]
    assert found("--pod=shop/web-2") == ["scale-up shop/web-2", "eviction shop/web-2"]
    assert found("--pod=shop/web-*", "--since=4d") == ["eviction shop/web-1", "eviction shop/web-2"]
    assert found("--pod=pod/web-1") == found("--pod=web-1")
    assert found("--pod=pod/web-1", "-n", "namespace/lab") == ["eviction lab/web-1"]
    assert found("--pod=web_*") == ["eviction lab/web_x"]
    assert found("--namespace", "lab") == found("--pod=lab/*") == ["eviction lab/web-1", "eviction lab/web_x"]
    assert found("--pod=web-1' OR ''='") == found("--pod=%*") == []


def test_one_command_says_why_a_pod_restarted(database, ebbtide):
    write_past(database)

    drained = ebbtide("history", "--pod=lab/web-1").out.splitlines()[1]
    assert drained.split()[1:6] == ["eviction", "of", "lab/web-1", "evicted", "a-1"]
    assert drained.endswith("drain: deletion 2 of its node (half empty)")
    assert "rebalance: its node is over its target" in ebbtide("history", "--pod=web-2").out
    assert "try --pod 'web-*'" in ebbtide("history", "--pod=web-9").out
    assert "planned (dry run)" in ebbtide("history", "--node=b-2").out
    assert "only the latest 1" in ebbtide("history", "--limit=1").err


def test_cluster_text_stays_text_and_times_are_utc(database, ebbtide):
    with ago(database, 0) as tx:
        deletion(tx, "a-1", "failed", detail='=HYPERLINK("x"),\n\x1b[2J[bold]')

    [row] = csv.DictReader(io.StringIO(ebbtide("history", "-o", "csv").out))

    assert row["detail"] == """'=HYPERLINK("x"),\\n\\x1b[2J[bold]"""
    assert row["time"].endswith("Z")
    assert datetime.fromisoformat(row["time"]).timestamp() == pytest.approx(tx.now, abs=0.01)
    for command in (["history"], ["show", "a-1"]):
        assert "\\n\\x1b[2J[bold]" in ebbtide(*command).out


def test_show_gives_a_nodes_latest_deletion_or_the_one_named(database, ebbtide):
    write_past(database)

    latest, first = ebbtide.json("show", "a-1"), ebbtide.json("show", "1")

    assert [event["to"] for event in latest["events"]] == ["planned", "draining", "drained", "deleting", "deleted"]
    assert [each["pod"] for each in latest["evictions"]] == ["shop/web-1", "lab/web-1", "lab/web_x"]
    assert ([batch["outcome"] for batch in latest["batches"]], latest["other_deletions"]) == (["accepted"], [1])
    assert [(each["step"], each["attempt"]) for each in first["failures"]] == [("drain", 3)]
    assert "drain, attempt 3: a budget refused" in ebbtide("show", "1").out
    assert "batch 1 of 1 node, accepted" in ebbtide("show", "a-1").out
    assert "there is no deletion 99" in ebbtide("show", "99", status=1).err
    assert "no deletion of" in ebbtide("show", "9" * 30, status=1).err


def test_status_shows_the_loops_the_groups_and_what_work_waits_for(database, ebbtide):
    assert "No loop has run yet" in ebbtide("status").out
    with ago(database, 2 * DAY) as tx:
        deletion(tx, "a-9", "failed")
    with ago(database, 120) as tx:
        loops.hold_lease(tx, "old-host", "cluster", Settings())
        loops.hold_lease(tx, "dry-host", "cluster", Settings(dry_run=True), seconds=DAY)
        tx.session.get_one(Loop, Mode.DRY_RUN).planned_at = tx.now
        cooldowns = {"": ("a scale-up", tx.now + DAY), "b": ("a deletion", tx.now + 1)}
        report = Report(groups=[GroupReport("a", 1, 9, 4, GroupHealth(ready=3), unneeded=2)], cooldowns=cooldowns)
        loops.store(tx, Mode.DRY_RUN, loops.REPORT, msgspec.json.encode(report).decode())
        deletions.wait(tx, deletion(tx, "a-1", "draining"), 1, "2 pods to stop")
        deletion(tx, "a-2", "failed")
        scale_up(tx, "b", "shop/web-1", state="provisioning")
        scale_ups.back_off(tx, "a", Settings(initial_node_group_backoff_duration=1800))
        eviction(tx, "shop/web-2", "b-1")
    ebbtide("pause", "--by=ada", "--reason=incident")

    status, text = ebbtide.json("status"), ebbtide("status").out

    assert [(loop["dry_run"], loop["running"]) for loop in status["loops"]] == [(False, False), (True, True)]
    assert status["loops"][1]["age_seconds"] >= 120
    assert [(group["target"], group["ready"], group["unneeded"]) for group in status["groups"]] == [(4, 3, 2)]
    assert [each["after"] for each in status["cooldowns"]] == ["a scale-up"]
    work = [*status["deletions"], *status["scale_ups"]]
    assert [each["waiting_for"] for each in work] == ["2 pods to stop", "2 nodes to register"]
    assert [each["node"] for each in status["failures"]] == ["a-2"]
    assert [each["pod"] for each in status["rebalancing"]] == ["shop/web-2"]
    for words in ("Loop: stopped since", "Dry-run loop", "by ada: incident", "backed off for", "2 pods to stop"):
        assert words in text


@pytest.mark.parametrize("command", ["status", "history", "show a", "pause", "stand-down", "db prune --before=1d"])
def test_a_missing_database_is_an_error_and_is_not_made(ebbtide, tmp_path, command):
    for where in ([], [f"--database-url=sqlite:///{tmp_path / 'typo.db'}"]):
        assert "there is no database at" in ebbtide(*command.split(), *where, status=1).err
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["history", "--state=done"], "expected some of aborted"),
        (["history", "--pod=a/b/c"], "expected NAME or NAMESPACE/NAME"),
        (["history", "--pod=*web"], "may end in *"),
        (["history", "--node="], "expected 1 to 2000 characters"),
        (["history", "--limit=-1"], "expected a whole number"),
        (["pause", "--reason=caf\udce9"], "UTF-8"),
        (["resolve", "a-1"], "required: --as"),
        (["db", "upgrade", "--database-url=sqlite://x.db"], "expected sqlite:///RELATIVE/PATH"),
        (["db", "upgrade", "--database-url=sqlite:///x.db?timeout=x"], "with no ?options"),
        (["db", "upgrade", "--database-url=sqlite:///x%00"], "without %00"),
        (["db", "upgrade", "--database-url=sqlite://"], "several processes share the database"),
        (["db", "upgrade", "--database-url=sqlite:///:memory:"], "several processes share the database"),
        (["db", "upgrade", "--database-url=postgresql://a..b/e"], "a valid host"),
        (["db", "prune"], "required: --before"),
        (["db", "prune", "--before=6m"], "minutes or months"),
    ],
)
def test_a_mistake_is_one_line(ebbtide, words, message):
    [line] = ebbtide(*words, status=2).err.splitlines()
    assert message in line


def test_filters_that_contradict_each_other_are_refused(database, ebbtide):
    assert "must be earlier" in ebbtide("history", "--since=2026-03-01", "--until=2026-03-01", status=1).err
    assert "names the namespace a" in ebbtide("history", "--pod=a/web", "--namespace=b", status=1).err


@pytest.mark.parametrize("command", ["status", "db upgrade"])
@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--state-dir=~nouser/x", "cannot use ~nouser/x as the state folder: Could not determine home directory"),
        ("--database-url=postgresql://u:hunter2@127.0.0.1:/e", "u:***@127.0.0.1:/e: bad port or option"),
        ("--database-url=postgresql:///e?host=127.0.0.1&port=x", "bad port or option"),
    ],
)
def test_a_place_that_cannot_exist_is_one_line(ebbtide, tmp_path, monkeypatch, command, flag, message):
    monkeypatch.chdir(tmp_path)
    [line] = ebbtide(*command.split(), flag, status=1).err.splitlines()
    assert message in line
    assert list(tmp_path.iterdir()) == []
