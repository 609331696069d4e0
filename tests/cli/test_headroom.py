import json

from tests.cli.test_plan_and_explain import as_json, ebbtide, removed
from tests.planner.headroom.buffers import spare
from tests.planner.manifests import node, pod

FLAGS = "--capacity-buffer-controller-enabled", "--capacity-buffer-pod-injection-enabled"


def test_plan_and_explain_say_what_a_buffer_holds_and_lacks(tmp_path):
    nodes = [node(name, labels={"eks-node-viewer/instance-price": "0.5"}) for name in "ab"]
    dump = tmp_path / "dump.json"
    dump.write_text(json.dumps({"kind": "List", "items": [*nodes, pod("web-0", "a", "3"), *spare(2)]}))
    given = "--from", dump, "--node-group-label=group", "--nodes=0:2:pool"

    plan = as_json("plan", *given, *FLAGS)

    (buffer,) = plan["buffers"]
    assert (buffer["held"], buffer["hourly_cost"], removed(plan), plan["pending"]) == (["b"], 0.5, set(), [])
    assert [reason["code"] for reason in buffer["reasons"]] == ["NodeGroupMaxSizeReached"]
    for words in (["plan"], ["plan", "-o", "html"], ["explain", "b"], ["explain", "shop/spare"]):
        said = " ".join(ebbtide(*words, *given, *FLAGS).stdout.split())
        assert all(each in said for each in ("shop/spare", "365.00 a month", "is at its maximum")), said
    assert FLAGS[1] in ebbtide("plan", *given).stderr
