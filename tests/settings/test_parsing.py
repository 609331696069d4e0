import dataclasses
import json
import re
from pathlib import Path

import pytest

from cli.command_line import split_flags
from ebbtide.errors import EbbtideError
from ebbtide.settings import Settings, reference
from ebbtide.settings.environment import from_environment, to_environment
from ebbtide.settings.foreign import FOREIGN, NO_EFFECT, REFUSED
from ebbtide.settings.parsing import FLAGS, VARIABLES, read_settings

ROOT = Path(__file__).parents[2]
UNUSUAL = Settings(
    nodes=("1:9:a b", "0:3:https://x/y"),
    node_group_auto_discovery=("asg:tag=k1,k2=v",),
    drain_priority_config=((10000, 20), (-5, 60)),
    cores_total=(4, 64),
    scan_interval=0.25,
    scale_down_utilization_threshold=1e-7,
    leader_elect=False,
    address="",
    database_url="postgresql://u:p@db/e",
)


def read(line="", **environ):
    flags, rest = split_flags(line.split())
    assert rest == []
    return read_settings(flags, environ)


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("--dry-run", {"dry_run": True}),
        ("--dry-run true --leader-elect=false", {"dry_run": True, "leader_elect": False}),
        ("--scan-interval 1m30s", {"scan_interval": 90}),
        ("--scan_interval=3s", {"scan_interval": 3}),
        ("--scan-interval=3s --scan-interval=4s", {"scan_interval": 4}),
        ("--expendable-pods-priority-cutoff -100", {"expendable_pods_priority_cutoff": -100}),
        ("--nodes=1:2:a --nodes 0:5:b", {"nodes": ("1:2:a", "0:5:b")}),
        ("--ignore-taint=a --startup-taint=b", {"startup_taint": ("a", "b")}),
        ("--node-deletion-in-batch-interval=5s", {"node_deletion_batcher_interval": 5}),
        ("--drain-priority-config=10000:20,0:60", {"drain_priority_config": ((10000, 20), (0, 60))}),
        ("--node-group-auto-discovery=asg:tag=a,b=c", {"node_group_auto_discovery": ("asg:tag=a,b=c",)}),
        ("-v=4", {"v": 4}),
        ("-v 4", {"v": 4}),
        ("-v4", {"v": 4}),
        ("--max-empty-bulk-delete=3", {"max_scale_down_parallelism": 3}),
        ("--max-scale-down-parallelism=7 --max-empty-bulk-delete=3", {"max_scale_down_parallelism": 7}),
    ],
)
def test_flags_are_spelled_as_in_go(line, expected):
    assert read(line).settings == Settings(**expected)


def test_abbreviations_and_a_commands_own_options_are_left_alone():
    words = ["--scan-int=1s", "--namespace", "x", "--", "--dry-run"]
    assert split_flags(words, own={"--namespace"}) == ([], words)


def test_a_flag_beats_its_variable_even_for_a_list_or_an_alias():
    reading = read(
        "--nodes=1:2:flag --node-deletion-batcher-interval=1s",
        EBBTIDE_NODES="1:2:variable",
        EBBTIDE_NODE_DELETION_IN_BATCH_INTERVAL="9s",
        EBBTIDE_DRY_RUN="true",
    )
    assert reading.settings == Settings(nodes=("1:2:flag",), node_deletion_batcher_interval=1, dry_run=True)


def test_variables_survive_windows_line_endings_and_being_empty():
    reading = read(EBBTIDE_NODES="1:2:a\r\n0:1:b\r\n", EBBTIDE_DRY_RUN="true\r", EBBTIDE_SCAN_INTERVAL="")
    assert reading.settings == Settings(nodes=("1:2:a", "0:1:b"), dry_run=True)


def test_kubernetes_service_links_are_not_settings():
    links = ["PORT", "SERVICE_HOST", "REDIS_PORT", "REDIS_PORT_6379_TCP_ADDR", "FLOWER_SERVICE_PORT_HTTP"]
    reading = read(**{f"EBBTIDE_{link}": "tcp://10.0.0.1:6379" for link in links})
    assert (reading.settings, reading.notes) == (Settings(), ())


@pytest.mark.parametrize(
    ("line", "environ", "message"),
    [
        ("--scan-interval=10", {}, "'10' for --scan-interval: expected a duration with a unit"),
        ("--scan-interval=0s", {}, "--scan-interval: expected more than 0"),
        ("--scale-down-unneeded-time=-1m", {}, "not negative"),
        ("--scan-interval", {}, "--scan-interval needs a value"),
        ("--namespace --dry-run", {}, "--namespace needs a value"),
        ("--scale-down-enabled false", {}, "write --scale-down-enabled=false"),
        ("--scale-down-utilization-threshold=50", {}, "ratio from 0 to 1"),
        ("--max-total-unready-percentage=nan", {}, "expected a number"),
        ("--max-nodes-total=010", {}, "without leading zeros"),
        ("--cores-total=9:1", {}, "no greater than the maximum"),
        ("--cloud-provider=awss", {}, "did you mean aws?"),
        ("--expander=priority,grpc", {}, "'grpc' is not supported"),
        ("--evictable-controller=clonesets.apps.kruise.io", {}, "such as CloneSet.apps.kruise.io"),
        ("--evictable-controller=CloneSet,Workflow", {}, "expected one kind"),
        ("--address=8085", {}, "HOST:PORT"),
        ("--nodes=1:2:a --nodes=1:3:a", {}, "one pair of bounds for 'a'"),
        ("--drain-priority-config=1:1 --max-graceful-termination-sec=5", {}, "exclude each other"),
        ("--leader-elect-renew-deadline=20s", {}, "shorter than --leader-elect-lease-duration"),
        ("--gpu-total=0:8", {}, "TYPE:MIN:MAX"),
        ("--gpu-total=t4:0:8,l4:0:8", {}, "repeat the flag"),
        ("--gpu-total=nvidia.com/gpu:0:8", {}, "GPU label"),
        ("--gpu-total=t4:9:8", {}, "no greater than the maximum"),
        ("--gpu-total=t4:0:8 --gpu-total=t4:0:9", {}, "one pair of bounds"),
        ("--logtostderr=maybe", {}, "true or false"),
        ("", {"EBBTIDE_SCAN_INTERVAL": "soon"}, "'soon' for EBBTIDE_SCAN_INTERVAL"),
        ("", {"EBBTIDE_DRYRUN": "true"}, "did you mean EBBTIDE_DRY_RUN?"),
        ("", {"EBBTIDE_ASYNC_NODE_GROUPS": "true"}, "EBBTIDE_ASYNC_NODE_GROUPS is refused"),
    ],
)
def test_a_mistake_gets_a_line_that_names_it(line, environ, message):
    with pytest.raises(EbbtideError, match=re.escape(message)):
        read(line, **environ)


@pytest.mark.parametrize(
    "url", ["mysql://u:hunter2@db/e", "postgresql://u:hunter2/x@db/e", "postgresql://u:12#hunter2@db", "u:hunter2\x01"]
)
def test_a_bad_url_is_not_quoted(url):
    with pytest.raises(EbbtideError, match="--database-url") as raised:
        read(f"--database-url={url}")
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize("scheme", ["sentinel", "redis+sentinel"])
def test_a_sentinel_url_is_refused_by_name(scheme):
    with pytest.raises(EbbtideError, match="Sentinel is not supported"):
        read(f"--redis-url={scheme}://a:26379;{scheme}://b:26379/0")


@pytest.mark.parametrize(
    ("variable", "scheme"), [("EBBTIDE_DATABASE_URL", "postgresql"), ("EBBTIDE_REDIS_URL", "redis")]
)
@pytest.mark.parametrize(
    "rest",
    [
        *("u:a hunter2@db/0", "u:a\u00a0hunter2@db/0", "u:a@hunter2@db/0", "my user:hunter2@db/0", "u:12?hunter2@db/0"),
        *("db/0?password=a hunter2", "db/0?password=a&hunter2", "db:5432/0?password=a@hunter2"),
    ],
)
def test_a_password_whose_end_is_unclear_is_refused_unquoted(variable, scheme, rest):
    with pytest.raises(EbbtideError, match=f"{variable}: .* percent-encoded") as raised:
        read(**{variable: f"{scheme}://{rest}"})
    assert "hunter2" not in str(raised.value)


@pytest.mark.parametrize(
    "url",
    [
        "postgresql://me@server:a%40b%20c@db/e",
        "postgresql://db/e?password=a%26b&sslrootcert=/My Files/ca.crt",
        "postgresql:///e?host=/run/postgresql&user=me@server",
    ],
)
def test_a_url_whose_password_is_clear_is_taken_as_it_is(url):
    assert from_environment({"EBBTIDE_DATABASE_URL": url}).database_url == url


def test_a_flag_without_effect_gets_one_note():
    reading = read("--logtostderr --logtostderr=true --legacy_stderr_threshold_behavior=false")
    assert reading.settings == Settings()
    assert [note.split(": ")[0] for note in reading.notes] == [
        "--logtostderr has no effect",
        "--legacy-stderr-threshold-behavior has no effect",
    ]


@pytest.mark.parametrize("name", REFUSED)
def test_a_refused_flag_is_accepted_only_at_its_default(name):
    default = REFUSED[name].only
    assert read(f"--{name}={default}").settings == Settings()
    with pytest.raises(EbbtideError, match=f"--{name} is refused"):
        read(f"--{name}={'false' if default == 'true' else 'true'}")


def test_every_flag_of_cluster_autoscaler_has_exactly_one_fate():
    theirs = Path(__file__).with_name("cluster_autoscaler_flags.txt").read_text().splitlines()[1:]
    assert set(theirs) - set(VARIABLES.values()) == set()
    assert not FLAGS.keys() & FOREIGN.keys()
    assert not NO_EFFECT.keys() & REFUSED.keys()


@pytest.mark.parametrize("settings", [Settings(), UNUSUAL])
def test_settings_survive_the_environment(settings):
    assert from_environment({"EBBTIDE_DRY_RUN": "true"} | to_environment(settings)) == settings


def test_a_worker_takes_the_loops_policy_and_keeps_its_own_connections():
    stored = json.loads(json.dumps(UNUSUAL.policy())) | {"from_a_newer_loop": 1, "kubeconfig": "/the/loops"}
    worker = Settings(kubeconfig="/mine", max_drain_parallelism=99)
    local = {"kubeconfig": "/mine", "address": worker.address, "database_url": ""}
    assert worker.with_policy(stored) == dataclasses.replace(UNUSUAL, **local)


def test_the_manuals_flag_table_is_current():
    renew = "run: python -m ebbtide.settings.reference > docs/flags.md"
    assert (ROOT / "docs/flags.md").read_text() == reference.as_markdown(), renew
