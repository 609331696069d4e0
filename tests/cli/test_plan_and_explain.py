import json
import re
import subprocess
import sys
from pathlib import Path

import pytest

from cli.plan_groups import NO_MAXIMUM, USUAL_LABELS, groups_by_label
from ebbtide.cluster.objects import Node
from ebbtide.files import read_document
from ebbtide.planner.reasons import Code
from sandbox.manifests import GROUP_LABEL
from tests.planner import manifests

ROOT = Path(__file__).parents[2]
SAMPLE = ROOT / "docs" / "sample-cluster.yaml"
MANUAL = (ROOT / "docs" / "plan.md").read_text(encoding="utf-8")
POLICY = """\
apiVersion: descheduler/v1alpha2
kind: DeschedulerPolicy
profiles:
  - name: even
    pluginConfig:
      - name: LowNodeUtilization
        args: {thresholds: {cpu: 30}, targetThresholds: {cpu: 60}}
    plugins: {balance: {enabled: [LowNodeUtilization]}}
"""


def ebbtide(*words, stdin=None, python=()):
    command = [sys.executable, *python, "-m", "cli", *map(str, words)]
    return subprocess.run(command, input=stdin, capture_output=True, encoding="utf-8", cwd=ROOT, timeout=120)


def as_json(*words):
    done = ebbtide(*words, "-o", "json")
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def removed(plan):
    return {node["name"] for node in plan["nodes"] if node["verdict"] == "remove"}


def sample_with(old, new):
    text = SAMPLE.read_text(encoding="utf-8")
    assert old in text
    return text.replace(old, new)


def test_the_json_has_every_node_with_its_reasons_and_moves():
    plan = as_json("plan", "--from", SAMPLE)

    nodes = {node["name"]: node for node in plan["nodes"]}
    assert len(nodes) == 6
    assert removed(plan) == {"web-b", "web-c", "web-d"}
    assert {move["pod"] for move in nodes["web-b"]["moves"]} == {"shop/cart-1", "shop/cart-2"}
    assert not {move["to"] for move in nodes["web-b"]["moves"]} & removed(plan)
    (reason,) = nodes["data-b"].pop("reasons")
    assert nodes["data-b"].pop("utilization_resource") == "cpu"
    price = {"hourly_price": 0.384, "price_source": "estimate"}
    assert (
        nodes["data-b"]
        == {"name": "data-b", "group": "data", "utilization": 0.25, "verdict": "keep", "moves": []} | price
    )
    assert reason["code"] == "NotEnoughPdb"
    assert "shop/db-1" in reason["message"]


def test_the_json_has_the_scale_up_and_why_no_group_takes_a_pod():
    plan = as_json("plan", "--from", SAMPLE)

    assert plan["increases"] == [{"group": "data", "add": 1, "pods": ["shop/report-1"]}]
    pending = {entry["pod"]: entry for entry in plan["pending"]}
    assert pending["shop/report-1"] == {"pod": "shop/report-1", "to": None, "reasons": []}
    assert {r["group"] for r in pending["shop/train-1"]["reasons"] if "cpu" in r["message"]} == {"data", "web"}


def test_a_plan_is_summed_up_by_group():
    dump = SAMPLE.read_text(encoding="utf-8").replace("nodegroup: data", "team: data", 1)
    done = ebbtide("plan", "--from", "-", "--nodes=2:9:web", "-o", "json", stdin=dump)

    columns = ("group", "min_size", "max_size", "before", "leaving", "upcoming", "remove", "add", "after")
    assert json.loads(done.stdout)["groups"] == [
        dict(zip(columns, row, strict=True))
        for row in [
            ("data", 0, None, 1, 0, 0, 0, 1, 2),
            ("web", 2, 9, 4, 0, 0, 2, 0, 2),
            (None, None, None, 1, 0, 0, 0, 0, 1),
        ]
    ]


def test_pods_leaves_out_those_of_daemon_sets():
    assert re.search(r"^data-a +data +\S+ +26% +1 +keep", ebbtide("plan", "--from", SAMPLE).stdout, re.MULTILINE)
    assert re.search(r"Pods +1, and 1 DaemonSet", ebbtide("explain", "data-a", "--from", SAMPLE).stdout)


def test_a_plan_names_the_deployment_and_ranks_what_can_be_changed_above_what_is_common():
    pinned = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
    items = [*map(manifests.node, "abcd"), *manifests.deployment("api", "a", "b", "c", digest="67b", cpu="3")]
    items += manifests.deployment("checkout", "d", digest="67b", annotations=pinned)
    dump = json.dumps({"kind": "List", "items": items})

    shown = ebbtide("plan", "--from", "-", "--node-group-label=group", stdin=dump).stdout

    assert re.search(r"ON\n +1 +NotSafeToEvictAnnotation +Deployment shop/checkout +d\n +3 +NotUnderutilized", shown)
    assert "ReplicaSet" not in shown


def test_bounds_limit_both_removal_and_scale_up():
    plan = as_json("plan", "--from", SAMPLE, "--nodes=3:9:web", "--nodes=0:2:data")
    assert len(removed(plan)) == 1
    assert plan["increases"] == []


def test_a_policy_adds_the_evictions_that_would_rebalance(tmp_path):
    (policy := tmp_path / "policy.yaml").write_text(POLICY)
    (dump := tmp_path / "dump.yaml").write_text(sample_with("nodeName: web-b", "nodeName: web-a").replace("2500m", "2"))
    words = ["plan", "--from", dump, f"--policy-config-file={policy}", "--nodes=4:4:web"]

    evictions = as_json(*words)["evictions"]

    assert {eviction["from"] for eviction in evictions} == {"web-a"}
    first = evictions[0]
    assert re.search(rf"rebalance\n.*\n  {first['pod']} +web-a +{first['to']} ", ebbtide(*words).stdout)


@pytest.mark.parametrize(
    "example", re.findall(r"```console\n\$ ebbtide (.*?)```", MANUAL, re.DOTALL), ids=lambda e: e[:12]
)
def test_the_manual_shows_what_the_commands_print(example):
    command, _, shown = example.partition("\n")
    done = ebbtide(*command.split())
    assert (done.stdout, done.stderr) == (shown, "")


def test_the_manual_lists_every_reason_code():
    table = MANUAL.partition("## Reason codes")[2].partition("\n## ")[0]
    assert sorted(re.findall(r"^\| `(\w+)` \|", table, re.MULTILINE)) == sorted(Code)


def test_no_reason_code_has_a_second_row_anywhere_in_the_manual():
    tabled = [
        (word, page.name)
        for page in (ROOT / "docs").glob("*.md")
        for first_cell in re.findall(r"^ *\|([^|\n]*)\|", page.read_text(encoding="utf-8"), re.MULTILINE)
        for word in re.findall(r"`(\w+)`", first_cell)
        if word in set(Code)
    ]
    assert sorted(tabled) == [(code, "plan.md") for code in sorted(Code)]


@pytest.mark.parametrize("name", ["data-a", "node/data-a", "shop/db-0"])
def test_explain_gives_one_node_with_all_its_reasons(name):
    (node,) = as_json("explain", name, "--from", SAMPLE, "--nodes=2:9:data")["nodes"]
    assert node["name"] == "data-a"
    assert {r["code"] for r in node["reasons"]} == {"LocalStorageRequested", "NotEnoughPdb", "NodeGroupMinSizeReached"}


def test_explain_marks_the_pod_that_fits_nowhere():
    dump = sample_with("nodeName: web-a", "nodeName: web-a\n      nodeSelector: {disk: ssd}")
    shown = ebbtide("explain", "web-a", "--from", "-", stdin=dump).stdout
    assert "NotUnderutilized" in shown
    assert "disk=ssd" in shown
    assert re.search(r"shop/api-1 +\(fits nowhere\)", shown)


def test_explain_names_the_scale_up_that_a_pending_pod_gets():
    assert "grows group data by 1 node" in ebbtide("explain", "shop/report-1", "--from", SAMPLE).stdout


@pytest.mark.parametrize(
    ("name", "meant"), [("dataa", "data-a"), ("db-0", "shop/db-0"), ("shop/train", "shop/train-1")]
)
def test_an_unknown_name_gets_a_suggestion(name, meant):
    done = ebbtide("explain", name, "--from", SAMPLE)
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr.endswith(f"{name}; did you mean {meant}?\n")


def test_a_bad_dump_is_one_line_and_no_plan():
    done = ebbtide("plan", "--from", "-", "-o", "json", stdin=sample_with("2500m", "lots"))
    assert (done.returncode, done.stdout) == (1, "")
    assert re.fullmatch(r"ebbtide: standard input: Pod shop/api-1: .*'lots' is not a quantity\n", done.stderr)


@pytest.mark.parametrize(
    ("flag", "warning"),
    [("--node-group-label=pool", "no node has the label pool"), ("--nodes=1:2:wbe", "--nodes names wbe")],
)
def test_a_flag_that_matches_no_node_is_warned_of_beside_clean_json(flag, warning):
    done = ebbtide("plan", "--from", SAMPLE, flag, "-o", "json")
    assert warning in done.stderr
    assert len(json.loads(done.stdout)["nodes"]) == 6


def test_planning_from_json_loads_no_service_or_terminal_library():
    dump = json.dumps(read_document(SAMPLE))
    done = ebbtide("plan", "--from", "-", "-o", "json", stdin=dump, python=["-X", "importtime"])
    loaded = set(re.findall(r"\| +(\w+)$", done.stderr, re.MULTILINE))
    assert "msgspec" in loaded
    assert not loaded & {"celery", "grpc", "kubernetes", "redis", "rich", "sqlalchemy", "yaml"}


def test_the_live_cluster_is_only_listed(world):
    nodes = world.group("a", 2)
    world.pod("loner", on=nodes[0])

    plan = as_json("plan", f"--kubeconfig={world.plane.kubeconfig}", f"--node-group-label={GROUP_LABEL}")

    assert removed(plan) == {nodes[1]}
    assert {request.verb for request in world.plane.requests()} == {"list"}


def test_a_node_is_in_the_group_of_the_first_label_that_it_has():
    nodes = [
        Node(name="both", labels={"pool": "a", "team": "b"}),
        Node(name="second", labels={"pool": "", "team": "b"}),
        Node(name="neither"),
    ]
    node_groups = groups_by_label(nodes, ["pool", "team"], ["1:5:a", "0:3:spare"])
    assert node_groups.group_of == {"both": "a", "second": "b"}
    sizes = {group.id: (group.min_size, group.target_size, group.max_size) for group in node_groups.by_id.values()}
    assert sizes == {"a": (1, 1, 5), "b": (0, 1, NO_MAXIMUM), "spare": (0, 0, 3)}


def test_the_control_plane_is_a_group_only_if_named():
    node = Node(name="n", labels={"kops.k8s.io/instancegroup": "main", "node-role.kubernetes.io/control-plane": ""})
    assert groups_by_label([node], USUAL_LABELS, []).group_of == {}
    assert groups_by_label([node], USUAL_LABELS, ["1:3:main"]).group_of == {"n": "main"}
