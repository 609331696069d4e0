"""What a dump is taken to say of devices, and what `explain` shows of them."""

import json

import pytest

from ebbtide.cluster import kinds
from ebbtide.dumps.devices import DEVICES_COMMAND
from ebbtide.dumps.reading import read_dump
from sandbox.devices import DRIVER, claim_template, device_class, resource_slice
from tests.dumps.test_reading import NODES, PDB, PODS, as_json, as_yaml, listed, pod, typed

CLASS, SLICE, TEMPLATE = device_class(), resource_slice("n1", 4), claim_template("one", 1)


def user(name, namespace="shop", **source):
    made = pod(name, namespace=namespace)
    made["metadata"]["uid"] = name
    made["spec"]["resourceClaims"] = [{"name": "card"} | (source or {"resourceClaimName": name})]
    return made


def claim(name, *cards, **more):
    results = [{"request": "card", "driver": DRIVER, "pool": "n1", "device": f"gpu-{i}", **more} for i in cards]
    status = {"allocation": {"devices": {"results": results}}, "reservedFor": [{"uid": name}]} if cards else {}
    metadata = {"name": name, "namespace": "shop"}
    return TEMPLATE | {
        "kind": "ResourceClaim",
        "metadata": metadata,
        "spec": TEMPLATE["spec"]["spec"],
        "status": status,
    }


DEVICES = [CLASS, SLICE, TEMPLATE, claim("train", 0, 1), claim("unused")]


@pytest.fixture
def dump_of(tmp_path):
    def save(pods, devices):
        (tmp_path / "cluster.json").write_text(as_json(listed([*NODES, PDB, *PODS, *pods])))
        (tmp_path / "devices.yaml").write_text(devices if isinstance(devices, str) else as_json(listed(devices)))
        return str(tmp_path)

    return save


def as_typed(items, version):
    return [typed(item["kind"], [item]) | {"apiVersion": version} for item in items]


@pytest.mark.parametrize(
    "text",
    [
        as_json(listed(DEVICES)),
        as_yaml(listed(DEVICES)),
        as_yaml(*DEVICES),
        as_json(*as_typed(DEVICES, "resource.k8s.io/v1")),
    ],
    ids=["json list", "yaml list", "yaml documents", "typed lists"],
)
def test_every_form_gives_the_same_devices(dump_of, text):
    dump = read_dump([dump_of([user("train")], text)])

    snapshot = dump.snapshot
    assert (dump.warnings, snapshot.known >= set(kinds.DEVICES)) == ([], True)
    assert [len(each.devices) for each in snapshot.slices] == [4]
    assert len(snapshot.resource_claims["shop/train"].allocation.devices) == 2
    assert snapshot.resource_claims["shop/unused"].spec.requests[0][0].count == 1


@pytest.mark.parametrize(
    ("pods", "devices", "unknown"),
    [
        ([], [SLICE], None),
        ([user("train")], [CLASS, SLICE, claim("train", 0)], None),
        ([user("train")], [CLASS, SLICE, TEMPLATE], kinds.RESOURCE_CLAIM),
        ([user("train")], [CLASS, SLICE, typed("ResourceClaim", [])], kinds.RESOURCE_CLAIM),
        ([user("train"), user("other", "blog")], DEVICES, kinds.RESOURCE_CLAIM),
        ([user("train")], [SLICE, claim("train", 0)], kinds.DEVICE_CLASS),
        ([user("train")], [CLASS, claim("train", 0)], kinds.RESOURCE_SLICE),
        ([user("train", resourceClaimTemplateName="one")], [CLASS, SLICE, claim("train", 0)], kinds.CLAIM_TEMPLATE),
    ],
)
def test_a_kind_with_no_object_is_empty_unless_a_pod_shows_that_it_was_left_out(dump_of, pods, devices, unknown):
    dump = read_dump([dump_of(pods, devices)])

    assert set(kinds.DEVICES) - dump.snapshot.known == {unknown} - {None}
    assert [unknown.name in each and DEVICES_COMMAND in each for each in dump.warnings] == [True] * bool(unknown)


@pytest.mark.parametrize("version", ["v1alpha2", "v1alpha3", "v1beta1", "v1beta2"])
def test_earlier_versions_are_skipped_and_matter_only_to_pods_with_resource_claims(dump_of, version):
    version = f"resource.k8s.io/{version}"
    mixed, typed_lists = [item | {"apiVersion": version} for item in DEVICES], as_typed(DEVICES, version)
    for text in (as_json(listed(mixed)), as_yaml(*mixed), as_json(*typed_lists), as_yaml(*typed_lists)):
        assert read_dump([dump_of([], text)]).warnings == []
        dump = read_dump([dump_of([user("train")], text)])
        assert not (
            dump.snapshot.slices or dump.snapshot.resource_claims or kinds.RESOURCE_CLAIM in dump.snapshot.known
        )
        assert ["serves resource.k8s.io/v1" in each for each in dump.warnings] == [True]


def test_an_unreadable_slice_is_warned_of_and_does_not_refuse_the_dump(dump_of):
    odd = resource_slice("n2", 1)
    odd["spec"]["devices"][0]["capacity"] = {"memory": {"value": "lots"}}

    dump = read_dump([dump_of([], [*DEVICES, odd])])

    assert [(each.node_name, bool(each.unreadable)) for each in dump.snapshot.slices] == [("n1", False), ("n2", True)]
    assert ["ResourceSlice" in each and "lots" in each for each in dump.warnings] == [True]


def test_explain_shows_who_has_a_nodes_devices_and_nothing_for_a_node_without(dump_of, ebbtide):
    stale = resource_slice("n1", 8) | {"metadata": {"name": "stale"}}
    stale["spec"]["pool"]["generation"] = 0
    source = "--from", dump_of([user("train"), user("watch")], [*DEVICES, stale, claim("watch", 2, adminAccess=True)])

    (node,) = ebbtide.json("explain", "n1", *source)["nodes"]

    pool = {"driver": DRIVER, "pool": "n1", "complete": True, "total": 4}
    assert node["devices"] == [pool | {"taken": 2, "pods": ["shop/train"]}]
    assert f"{DRIVER} n1 4 2 shop/train" in " ".join(ebbtide("explain", "n1", *source).out.split())
    assert "Its devices" not in ebbtide("explain", "n2", *source).out
    assert '"devices"' not in json.dumps([ebbtide.json("explain", "n2", *source), ebbtide.json("plan", *source)])
    (node,) = ebbtide.json("explain", "n1", "--from", dump_of([user("train")], [CLASS, SLICE]))["nodes"]
    assert node["devices"] == [pool | {"taken": None, "pods": []}]
