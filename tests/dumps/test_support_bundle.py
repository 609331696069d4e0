"""Folders that hold more than objects. The bundle is laid out as troubleshoot.sh's collectors write it."""

import json

import pytest

from ebbtide.dumps.reading import read_dump
from ebbtide.errors import EbbtideError

NODE = {"metadata": {"name": "n1"}, "status": {"allocatable": {"cpu": "4", "memory": "16Gi", "pods": "110"}}}
PDB = {"metadata": {"name": "web", "namespace": "shop"}, "spec": {"selector": {}}, "status": {"disruptionsAllowed": 0}}
TABLE = {"apiVersion": "dynamodb.services.k8s.aws/v1alpha1", "kind": "Table", "metadata": {"name": "orders"}}
NO_OBJECTS = {
    "analysis.json": [{"name": "cluster.version", "insight": {"primary": "Supported"}, "severity": "debug"}],
    "cluster-info/cluster_version.json": {"info": {"major": "1"}, "string": "v1.34.3"},
    "cluster-resources/groups.json": [{"name": "apps", "versions": [{"groupVersion": "apps/v1"}]}],
    "cluster-resources/resources.json": [
        {"kind": "APIResourceList", "groupVersion": "v1", "resources": [{"name": "pods", "kind": "Pod"}]},
        {"groupVersion": "apps/v1", "resources": [{"name": "daemonsets", "kind": "DaemonSet"}]},
    ],
    "cluster-resources/auth-cani-list/shop.json": [{"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"]}],
    "cluster-resources/custom-resource-definitions.json": "",
    "cluster-resources/custom-resource-definitions-errors.json": ["forbidden"],
    "cluster-resources/ingress-errors.json": {"shop": "forbidden"},
    "cluster-resources/image-pull-secrets/shop/registry.json": {"registry.example.com": "ada"},
    "cluster-resources/pods/logs/shop/web/errors.json": ["no logs yet"],
    "ceph/status.json": "timed out\n",
}


def pod(namespace):
    return {
        "metadata": {"name": "web", "namespace": namespace},
        "spec": {"nodeName": "n1", "containers": [{"name": "c"}]},
    }


def with_kinds(api_version, kind, items):
    head = {"apiVersion": api_version, "kind": kind}
    return head | {"kind": f"{kind}List", "metadata": {}, "items": [head | item for item in items]}


LISTS = {
    "with kinds": with_kinds,
    "without kinds": lambda _version, _kind, items: {"metadata": {"resourceVersion": "7"}, "items": items},
    "arrays": lambda _version, _kind, items: items,
}


def bundle(listed=with_kinds):
    namespaces = [{"metadata": {"name": name}} for name in ("blog", "idle", "shop")]
    resources = {
        "nodes.json": listed("v1", "Node", [NODE]),
        "namespaces.json": listed("v1", "Namespace", namespaces),
        "pods/blog.json": listed("v1", "Pod", [pod("blog")]),
        "pods/idle.json": listed("v1", "Pod", []),
        "pods/shop.json": listed("v1", "Pod", [pod("shop")]),
        "pods/logs/shop/web/main.log": "{ not JSON",
        "pod-disruption-budgets/shop.json": listed("policy/v1", "PodDisruptionBudget", [PDB]),
        "services/shop.json": listed("v1", "Service", [{"metadata": {"name": "web"}, "spec": {}}]),
        "custom-resources/tables.dynamodb.services.k8s.aws/shop.json": [TABLE],
        "custom-resources/tables.dynamodb.services.k8s.aws/shop.yaml": [TABLE],
    }
    version = "apiVersion: troubleshoot.sh/v1beta2\nkind: SupportBundle\nspec:\n  versionNumber: 0.100.0\n"
    others = {"version.yaml": version, "run/run-events.json": {"metadata": {}, "items": [{"metadata": {"name": "e"}}]}}
    return {f"cluster-resources/{name}": each for name, each in resources.items()} | others


@pytest.fixture
def folder(tmp_path):
    def write(files):
        for name, content in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
        return str(tmp_path)

    return write


@pytest.mark.parametrize("form", LISTS)
def test_a_bundle_is_read_and_one_line_says_what_was_skipped(folder, form):
    dump = read_dump([folder(bundle(LISTS[form]) | NO_OBJECTS)])

    assert [node.name for node in dump.snapshot.nodes] == ["n1"]
    assert [pod.key for pod in dump.snapshot.pods] == ["blog/web", "shop/web"]
    [warning] = dump.warnings
    assert "skipped what is no Kubernetes object: analysis.json, " in warning
    assert warning.endswith(f" and {len(NO_OBJECTS) - 5} more")


def test_the_resources_folder_can_be_named_from_inside(folder, monkeypatch):
    monkeypatch.chdir(
        folder(bundle(LISTS["arrays"]) | {"cluster-resources/groups.json": "null"}) + "/cluster-resources"
    )
    assert read_dump(["."]).warnings == [".: skipped what is no Kubernetes object: groups.json"]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("pods/shop.json", json.dumps(with_kinds("v1", "Pod", [pod("shop")]))[:-9], "truncated"),
        ("pods/shop.json", "", "empty"),
        ("pods/shop.json", {"message": "forbidden"}, "no kind"),
        ("pods/shop.json", [pod("shop"), {"spec": {}}], "no name"),
        ("pods/shop.json", [pod("shop") | {"spec": {"containers": 7}}], "Pod shop/web"),
        ("pods/shop.json", {"metadata": {"continue": "abc"}, "items": [pod("shop")]}, "only one page"),
        ("pods-errors.json", {"blog": "forbidden"}, "could not list every Pod"),
        ("nodes-errors.json", ["forbidden"], "could not list every Node"),
        ("groups.json", '[{"name": "ap', "truncated"),
    ],
)
def test_a_bundle_that_may_have_lost_objects_is_refused(folder, name, content, cause):
    with pytest.raises(EbbtideError, match=f"cluster-resources/{name}: .*{cause}"):
        read_dump([folder(bundle() | {f"cluster-resources/{name}": content})])


@pytest.mark.parametrize(
    ("files", "warning"),
    [
        ({"pvs.json": "", "pvs-errors.json": ["forbidden"]}, "could not list every PersistentVolume"),
        ({"namespaces.json": [{"metadata": {"name": "secret"}}]}, "no pod list for secret, so nodes may look idler"),
    ],
)
def test_what_a_bundle_left_out_is_warned_of(folder, files, warning):
    dump = read_dump([folder(bundle() | {f"cluster-resources/{name}": each for name, each in files.items()})])
    assert warning in dump.warnings[-1]


CLUSTER = {
    "nodes.json": with_kinds("v1", "Node", [NODE]),
    "pods.json": with_kinds("v1", "Pod", [pod("shop")]),
    "budgets.json": with_kinds("policy/v1", "PodDisruptionBudget", [PDB]),
}


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("package.json", {"name": "package", "items": [1]}),
        ("names.json", ["a", "b"]),
        ("count.json", "7"),
        ("log.json", '{"level": "info"}\n{"level": "info"}\n'),
        ("values.yaml", "replicas: 2\n"),
    ],
)
def test_a_file_of_no_objects_is_skipped_in_any_folder_but_refused_by_itself(folder, name, content):
    path = folder(CLUSTER | {name: content})
    assert read_dump([path]).warnings == [f"{path}: skipped what is no Kubernetes object: {name}"]
    with pytest.raises(EbbtideError, match=name):
        read_dump([path, f"{path}/{name}"])


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("more.json", ""),
        ("more.json", [pod("blog")]),
        ("more.json", {"items": [pod("blog")]}),
        ("more.json", [{"kind": "Pod"} | pod("blog"), "stray"]),
        ("more.json", {"kind": "Status", "message": "forbidden"}),
        ("more.json", "Error: forbidden\n"),
        ("more.yaml", "The connection to the server was refused\n"),
        ("more.yaml", "apiVersion: v1\n"),
        ("more.yaml", "apiVersion: v1\nitems:\n- apiVersion: v1\n"),
    ],
)
def test_a_file_that_could_be_a_damaged_list_is_never_skipped(folder, name, content):
    with pytest.raises(EbbtideError, match=name):
        read_dump([folder(CLUSTER | {name: content})])
