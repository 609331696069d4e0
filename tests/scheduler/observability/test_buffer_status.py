from ebbtide.settings import Settings
from scheduler.observability.buffer_status import status_patch
from tests.planner.headroom.buffers import ON, quota, spare
from tests.planner.manifests import NOW, haven, preview, snapshot_of


def patch_for(items, now=NOW, **settings):
    snapshot = snapshot_of([haven(), *items])
    (report,) = preview(snapshot, **ON | settings).plan.buffers
    return status_patch(snapshot.buffers["shop/spare"], report, snapshot, Settings(**ON | settings), now)


def test_only_changes_are_written_and_the_conditions_of_others_are_kept():
    buffer, template = spare(1)
    buffer["status"] = {"conditions": [theirs := {"type": "Theirs", "status": "True"}]}
    buffer["status"] = patch_for([buffer, template])
    assert (buffer["status"]["replicas"], buffer["status"]["podTemplateRef"]) == (1, {"name": "spare-pod"})
    assert patch_for([buffer, template], NOW + 60) == {}

    patch = patch_for([buffer], NOW + 60)

    assert (patch["replicas"], patch["podTemplateRef"], patch["conditions"][0]) == (None, None, theirs)
    assert [each["status"] for each in patch["conditions"][1:]] == ["False"] * 3


def test_each_flag_writes_its_own_condition():
    for off, conditions in (
        ("controller", ["Provisioning"]),
        ("pod_injection", ["ReadyForProvisioning", "LimitedByQuotas"]),
    ):
        patch = patch_for(spare(1), **{f"capacity_buffer_{off}_enabled": False})
        assert [each["type"] for each in patch["conditions"]] == conditions
        assert ("replicas" in patch) is (off != "controller")


def test_a_quota_lowers_the_replicas_and_sets_its_condition():
    patch = patch_for([*spare(5, "1"), quota({"pods": "2"})])

    (limited,) = (each for each in patch["conditions"] if each["type"] == "LimitedByQuotas")
    assert (patch["replicas"], limited["status"], "shop/team" in limited["message"]) == (2, "True", True)
