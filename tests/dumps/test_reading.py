import gzip
import json
import lzma
import sys
from pathlib import Path

import pytest
import yaml

from ebbtide.cluster import kinds
from ebbtide.dumps import sources
from ebbtide.dumps.devices import DEVICES_COMMAND
from ebbtide.dumps.reading import DUMP_COMMAND, read_dump
from ebbtide.errors import EbbtideError


def node(name):
    room = {"cpu": "4", "memory": "16Gi", "pods": "110"}
    metadata = {"name": name, "labels": {"rack": "01", "spot": "true"}, "creationTimestamp": "2025-01-01T00:00:00Z"}
    return {"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": {"allocatable": room}}


def pod(name, cpu="0.5", namespace="shop"):
    spec = {"containers": [{"name": "main", "resources": {"requests": {"cpu": cpu}}}], "nodeName": "n1"}
    metadata = {"name": name, "namespace": namespace, "annotations": {"note": "é"}}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec, "status": {"phase": "Running"}}


NODES, PODS = [node("n1"), node("n2")], [pod("web-1"), pod("web-2")]
PDB = {
    "apiVersion": "policy/v1",
    "kind": "PodDisruptionBudget",
    "metadata": {"name": "web", "namespace": "shop"},
    "spec": {"selector": {}},
    "status": {"disruptionsAllowed": 1},
}
OTHERS = [
    {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": {"containers": 7}},
    {"apiVersion": "storage.example.com/v1", "kind": "Node", "metadata": {"name": "not-a-node"}},
    {"apiVersion": "example.com/v1", "kind": "AllowList", "metadata": {"name": "x"}, "items": ["a"]},
]
ITEMS = [*NODES, PDB, *OTHERS, *PODS]


def listed(items):
    return {"apiVersion": "v1", "items": items, "kind": "List", "metadata": {"resourceVersion": ""}}


def typed(kind, items, **metadata):
    bare = [{key: value for key, value in item.items() if key not in ("apiVersion", "kind")} for item in items]
    return {"kind": f"{kind}List", "apiVersion": "v1", "metadata": metadata, "items": bare}


def as_json(*documents):
    return "".join(json.dumps(document, indent=4, ensure_ascii=False) + "\n" for document in documents)


def as_yaml(*documents):
    return yaml.safe_dump_all(documents, allow_unicode=True)


def logs(text):
    mark = "logs for container main of pod shop/web-1 ====\n"
    return f"==== START {mark}{text}==== END {mark}"


LOGS = logs(as_json(pod("from-a-log")) + "---\n\tunfinished")
WARNINGS = (
    "Warning: v1 Endpoints is deprecated in v1.33+; use discovery.k8s.io/v1 EndpointSlice\n"
    "W0301 22:00:00.123456   4711 gcp.go:120] WARNING: the gcp auth plugin is deprecated\n"
)
FORBIDDEN = 'Error from server (Forbidden): poddisruptionbudgets.policy is forbidden: User "ada" cannot list\n'
FORMS = {
    "json list": as_json(listed(ITEMS)),
    "json array": as_json(ITEMS),
    "json objects": as_json(*ITEMS),
    "json lines": "\n".join(map(json.dumps, ITEMS)),
    "json typed lists": as_json(typed("Node", NODES), typed("Pod", PODS), typed("Event", []) | {"items": None}),
    "yaml list": as_yaml(listed(ITEMS)),
    "yaml documents": f"# saved\n---\n{as_yaml(*ITEMS)}---\n",
    "yaml lists appended": as_yaml(listed(NODES)) + as_yaml(listed(PODS)),
    "yaml unquoted": as_yaml(listed(ITEMS)).replace("'", "").replace("resourceVersion: ", "resourceVersion: 7"),
    "json with logs": as_json(typed("Node", NODES)) + LOGS + as_json(typed("Pod", PODS)) + LOGS,
    "yaml with logs": f"{as_yaml(typed('Node', NODES))}{LOGS}---\n{as_yaml(typed('Pod', PODS))}{LOGS}",
    "json with warnings": WARNINGS + as_json(typed("Node", NODES)) + WARNINGS + as_json(typed("Pod", PODS)),
    "yaml with warnings": WARNINGS + as_yaml(listed(ITEMS)) + WARNINGS,
    "signed off": as_json(typed("Node", NODES), typed("Pod", PODS)) + "Cluster info dumped to standard output\n",
}


@pytest.fixture
def save(tmp_path):
    def save(content, name="dump"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return str(path)

    return save


def assert_is_the_sample(snapshot):
    nodes = [(n.name, n.allocatable["cpu"], n.allocatable["pods"], n.labels, n.created) for n in snapshot.nodes]
    assert nodes == [(name, 4000, 110, {"rack": "01", "spot": "true"}, 1735689600) for name in ("n1", "n2")]
    pods = [(p.key, p.node_name, p.shape.requests["cpu"]) for p in snapshot.pods]
    assert pods == [("shop/web-1", "n1", 500), ("shop/web-2", "n1", 500)]


def refusal(*paths):
    with pytest.raises(EbbtideError) as caught:
        read_dump(paths)
    return str(caught.value)


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r\n")])
@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_same_cluster(save, form, encoding, newline):
    assert_is_the_sample(read_dump([save(FORMS[form].replace("\n", newline).encode(encoding))]).snapshot)


def test_logs_may_hold_any_bytes(save):
    content = FORMS["json with logs"].encode().replace(b"unfinished", b"\xff\x00\x1b")
    assert_is_the_sample(read_dump([save(content)]).snapshot)


def test_a_cluster_info_folder_is_read_without_its_logs(save, tmp_path):
    save(as_json(typed("Node", NODES)), "info/nodes.json")
    save(as_yaml(typed("Pod", PODS)), "info/shop/pods.yaml")
    save(as_json(typed("ReplicaSet", []) | {"apiVersion": "apps/v1"}), "info/shop/replicasets.json")
    save(LOGS, "info/shop/web-1/logs.txt")
    save(b"\x00\x05\x16\x07", "info/._nodes.json")
    snapshot = read_dump([str(tmp_path / "info")]).snapshot
    assert_is_the_sample(snapshot)
    assert snapshot.controllers == {}


@pytest.mark.parametrize("spell", [as_json, as_yaml])
def test_a_configuration_file_in_the_folder_is_skipped_as_an_unknown_kind(save, tmp_path, spell):
    save(FORMS["json list"], "cluster.json")
    save(spell({"apiVersion": "descheduler/v1alpha2", "kind": "DeschedulerPolicy", "profiles": []}), "policy.yaml")
    assert_is_the_sample(read_dump([str(tmp_path)]).snapshot)


def test_standard_input_joins_the_files(save, monkeypatch):
    with Path(save(as_yaml(listed(PODS)), "pods")).open() as stream:
        monkeypatch.setattr(sys, "stdin", stream)
        assert_is_the_sample(read_dump([save(as_json(listed(NODES))), "-", "-"]).snapshot)


def test_an_object_in_two_files_counts_once_as_the_later_has_it(save):
    earlier = save(as_json(listed([*NODES, pod("web-1", "3")])), "earlier")
    later = save(FORMS["yaml list"])
    assert_is_the_sample(read_dump([earlier, later]).snapshot)
    assert_is_the_sample(read_dump([later, earlier, later]).snapshot)


@pytest.mark.parametrize("form", ["json list", "yaml list"])
def test_a_list_cut_anywhere_is_called_truncated(save, form):
    whole = FORMS[form].encode()
    end = whole.index(b"\nkind: List") + len("\nkind: List") if form == "yaml list" else len(whole.rstrip())
    for length in [*range(len("apiVersion: v1\nitems:"), end, 7), end - 1]:
        assert "truncated" in refusal(save(whole[:length])).partition(": ")[2], whole[:length][-40:]


def test_yaml_documents_cut_before_the_last_status_are_called_truncated(save):
    whole = as_yaml(*NODES, *PODS).encode()
    for length in range(whole.rindex(b"---\n") + 5, whole.rindex(b"phase")):
        assert "truncated" in refusal(save(whole[:length])).partition(": ")[2], whole[:length][-40:]


FAULTS = {
    "empty": ("\n", "empty"),
    "table": ("NAME   STATUS   AGE\nn1     Ready    3d\n", "plain-text table"),
    "table from PowerShell": ("NAMESPACE   NAME\r\nshop   web-1\r\n".encode("utf-16"), "plain-text table"),
    "table without headers": ("n1   Ready   <none>   3d\n", "table"),
    "server's table": (as_json({"kind": "Table", "rows": []}), "a table"),
    "description": ("Name:               n1\nRoles:              <none>\n", "kubectl describe"),
    "server's error": (as_json({"kind": "Status", "message": "pods is forbidden"}), "pods is forbidden"),
    "one page": (as_json(typed("Pod", PODS, **{"continue": "abc"})), "only one page"),
    "cut in logs": (FORMS["json with logs"][:-30], "truncated in the logs"),
    "broken": (FORMS["json list"].replace('"items":', '"items"'), "line 3, column 13: invalid or truncated JSON"),
    "broken yaml": ("apiVersion:\u00a0v1\n# saved\nkind: List\n", "line 3, column 1: invalid"),
    "no pods": (as_json(listed(NODES)), "no Pod at all"),
    "no nodes": (as_json(listed(PODS)), "no Node at all"),
    "empty list": (as_json(listed([])), "no Pod at all"),
    "something else": (as_json({"name": "package"}), "no kind"),
    "pod's quantity": (as_json(listed([*NODES, pod("web-1", "2 cores")])), "'2 cores' is not a quantity"),
    "infinite quantity": (as_json(listed([*NODES, pod("web-1", float("inf"))])), "not a quantity"),
    "yaml quantity": (as_yaml(listed([*NODES, pod("web-1", float("nan"))])), "Pod shop/web-1"),
    "node's quantity": (FORMS["json list"].replace("16Gi", "16GB"), "'16GB' is not a quantity"),
    "deep json": ('{"items": ' + "[" * 100_000, "nested"),
    "gzip": (gzip.compress(FORMS["json list"].encode()), "compressed"),
    "xz": (lzma.compress(FORMS["json list"].encode()), "compressed"),
    "only warnings": (WARNINGS, "empty"),
    "error after json": (FORMS["json list"] + FORBIDDEN, "an error from kubectl"),
    "error after yaml": (FORMS["yaml list"] + "error: the server has no such resource\n", "has no such resource"),
    "error before json": (WARNINGS + FORBIDDEN + FORMS["json list"], "line 3 is an error from kubectl"),
    "logged error": ("E0301 22:00:00.123456   4711 memcache.go:265] no API group list\n", "an error from kubectl"),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_faulty_dump_is_refused_by_its_name_and_cause(save, fault):
    content, cause = FAULTS[fault]
    path = save(content)
    name, _, message = refusal(path).partition(": ")
    assert name == path
    assert cause in message


def test_one_bad_file_among_good_ones_is_still_refused(save):
    assert refusal(save(FORMS["json list"]), empty := save("", "budgets")).startswith(f"{empty}: empty")


def test_missing_sources_are_named(tmp_path):
    assert "No such file" in refusal(str(tmp_path / "absent"))
    assert "has no .json" in refusal(str(tmp_path))


@pytest.mark.parametrize("endless", [False, True])
def test_input_past_the_size_limit_is_refused(save, monkeypatch, endless):
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 100)
    assert "larger than" in refusal("/dev/zero" if endless else save(FORMS["json list"]))


def test_only_a_dump_without_pdbs_is_warned_of_with_the_command(save):
    assert read_dump([save(FORMS["json list"])]).warnings == []
    (warning,) = read_dump([save(as_json(listed([*NODES, *PODS])))]).warnings
    assert DUMP_COMMAND in warning


@pytest.mark.parametrize(("more", "warned"), [([], True), ([{"kind": "CSINode", "metadata": {"name": "n1"}}], False)])
def test_a_dump_with_volumes_and_no_attach_limits_is_warned_of(save, more, warned):
    spec = {"csi": {"driver": "disks", "volumeHandle": "disk"}}
    volume = {"kind": "PersistentVolume", "metadata": {"name": "disk"}, "spec": spec}
    warnings = read_dump([save(as_json(listed([*NODES, *PODS, volume, *more])))]).warnings
    assert any("CSINodes" in warning for warning in warnings) is warned


def test_the_suggested_command_asks_for_every_kind_that_a_plan_reads():
    short = {
        "pdb": "poddisruptionbudgets",
        "ns": "namespaces",
        "pc": "priorityclasses",
        "deploy": "deployments",
        "rs": "replicasets",
        "rc": "replicationcontrollers",
        "sts": "statefulsets",
        "ds": "daemonsets",
        "pvc": "persistentvolumeclaims",
        "pv": "persistentvolumes",
        "sc": "storageclasses",
    }
    asked = {short.get(name, name) for each in (DUMP_COMMAND, DEVICES_COMMAND) for name in each.split()[2].split(",")}
    assert asked == {kind.plural for kind in kinds.WATCHED}


@pytest.mark.parametrize(("namespaces", "warned"), [(["kube-system", "shop"], True), (["blog", "shop"], False)])
def test_cluster_info_of_its_default_namespaces_is_warned_of(save, namespaces, warned):
    pods = typed("Pod", [pod("web-1", namespace=namespace) for namespace in namespaces])
    dump = read_dump([save(as_json(typed("Node", NODES), typed("ReplicationController", []), pods))])
    assert any("--all-namespaces" in warning for warning in dump.warnings) == warned
