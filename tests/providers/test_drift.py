"""Which instances each cloud's provider calls drifted, and what finding that out costs."""

import pytest

from cli.operators.group_checks import check_listing
from ebbtide.providers.base import Busy, Group, Instance, InstanceState, ProviderError
from ebbtide.providers.drift import DriftReader
from tests.providers.stand_ins.gce import PROJECT, ROOT, ZONE
from tests.providers.stand_ins.ledger import Failure

ON = {"replace_drifted_nodes": True}


def drifts(provider):
    (group,) = provider.groups(fresh=True)
    assert (group.unreadable, group.drift_error) == ("", "")
    return [instance.drift for instance in group.instances.values()]


def requests_of(cloud, action):
    before = cloud.requests
    action()
    return cloud.requests - before


def spec(version=None, key="lt-1", name="web"):
    return {"LaunchTemplateId": key, "LaunchTemplateName": name, "Version": version}


def template(*arguments, **options):
    return {"LaunchTemplate": spec(*arguments, **options)}


def configuration(name):
    return {"LaunchConfigurationName": name}


def mixed(*overrides):
    policy = {"LaunchTemplateSpecification": spec("$Latest"), "Overrides": list(overrides)}
    return {"MixedInstancesPolicy": {"LaunchTemplate": policy}}


def asg(aws, launches, *members):
    aws.launch_templates = {
        "lt-1": {"name": "web", "$Latest": 4, "$Default": 2},
        "lt-2": {"name": "arm", "$Default": 7},
    }
    aws.add_group("a", len(members))
    aws.pools["a"].extra, aws.pools["a"].machine_extra = launches, dict(enumerate(members, 1))
    return aws.open(**ON)


def gce_url(name, place="global", project=PROJECT):
    return f"projects/{project}/{place}/instanceTemplates/{name}"


def mig(gce, *origins):
    """Its template is `a`."""
    gce.add_group("a", len(origins))
    gce.origins = dict(enumerate(origins, 1))
    intended = {"instanceTemplate": f"{ROOT}/global/instanceTemplates/a"}
    gce.pools["a"].machine_extra = {number: {"id": str(number), "version": intended} for number in gce.origins}
    return gce.open(**ON)


ARM = {"InstanceType": "m7g.xlarge", "LaunchTemplateSpecification": spec(key="lt-2", name="arm")}
INTEL = {"InstanceType": "m7i.xlarge"}
ON_ARM = {"InstanceType": "m7g.xlarge"}
FROM_3 = "comes from version 3 of launch template lt-1, and its group now "


@pytest.mark.parametrize(
    ("launches", "member", "drift"),
    [
        (template("4"), template("4"), ""),
        (template("4"), template("3"), FROM_3 + "launches version 4"),
        (template("2"), template("3"), FROM_3 + "launches version 2"),
        (template("$Latest"), template("4"), ""),
        (template("$Latest"), template("3"), FROM_3 + "launches version 4"),
        (template("$Latest"), template("5"), ""),
        (template("$Latest"), template("$Latest"), ""),
        (template("$Default"), template("2"), ""),
        (template(), template("3"), FROM_3 + "launches version 2"),
        (template("3", key=None), template("3", name=None), ""),
        (template("3", name=None), template("3", key=None), ""),
        (template("$Latest", key=None), template("3"), FROM_3 + "launches version 4"),
        (template("3", key="lt-9"), template("3"), FROM_3 + "launches version 3 of launch template lt-9"),
        (template("4"), {}, ""),
        (configuration("new"), {}, ""),
        (configuration("new"), configuration("new"), ""),
        (configuration("new"), template("3"), FROM_3 + "uses launch configuration new"),
        (
            configuration("new"),
            configuration("old"),
            "comes from launch configuration old, and its group now uses launch configuration new",
        ),
        (
            template("4"),
            configuration("old"),
            "comes from launch configuration old, and its group now launches version 4 of launch template lt-1",
        ),
        ({}, template("3"), ""),
        (mixed(), template("3"), FROM_3 + "launches version 4"),
        (mixed(ARM, INTEL), template("4") | INTEL, ""),
        (mixed(ARM, INTEL), template("7", "lt-2", "arm") | ON_ARM, ""),
        (mixed(INTEL, ARM), template("3") | ON_ARM, FROM_3 + "launches version 7 of launch template lt-2"),
        (mixed(ARM, INTEL), template("4") | {"InstanceType": "dropped"}, ""),
        (mixed(ARM, INTEL), template("3") | {"InstanceType": "dropped"}, FROM_3 + "launches version 4"),
        (template("4"), template("3") | {"LifecycleState": "Terminating"}, ""),
    ],
)
def test_aws_compares_an_instance_with_what_its_group_launches(aws, launches, member, drift):
    assert drifts(asg(aws, launches, member)) == [drift]


@pytest.mark.parametrize(("alias", "before", "after"), [("$Latest", 4, 5), ("$Default", 2, 3), ("$Default", 2, 1)])
def test_a_cached_version_never_accuses_an_instance_that_was_launched_since(aws, alias, before, after):
    provider = asg(aws, template(alias), template(str(before)))
    assert drifts(provider) == [""]
    assert requests_of(aws, lambda: drifts(provider)) == 1

    aws.launch_templates["lt-1"][alias] = after
    aws.pools["a"].size, aws.pools["a"].machines[2] = 2, InstanceState.RUNNING
    aws.pools["a"].machine_extra[2] = template(str(after))

    assert drifts(provider)[1] == ""


def test_nothing_drifts_during_an_instance_refresh_if_the_role_may_see_it(aws, caplog):
    provider = asg(aws, template("3"), template("4"))

    aws.refreshes = ["InProgress", "Successful"]
    assert drifts(provider) == [""]
    aws.refreshes = ["Cancelled"]
    assert all(drifts(provider))
    aws.denied = {"DescribeInstanceRefreshes"}
    assert all(drifts(provider))
    assert "cannot read the instance refreshes of a" in caplog.text


OLD_MODEL = {"latestModelApplied": False}
GALLERY = "/galleries/g/images/node"


def own_model(**image):
    return OLD_MODEL | {"modelDefinitionApplied": "VirtualMachine", "storageProfile": {"imageReference": image}}


@pytest.mark.parametrize(
    ("machine", "image", "drift"),
    [
        (OLD_MODEL, {}, "comes from an earlier model of its scale set"),
        (OLD_MODEL | {"protectionPolicy": None}, {}, "comes from an earlier model of its scale set"),
        ({"latestModelApplied": True}, {}, ""),
        ({}, {}, ""),
        (OLD_MODEL | {"provisioningState": "Creating"}, {}, ""),
        (OLD_MODEL | {"protectionPolicy": {"protectFromScaleSetActions": True}}, {}, ""),
        (own_model(), {}, ""),
        (own_model(id=f"{GALLERY}/versions/1"), {"id": f"{GALLERY.upper()}/versions/1"}, ""),
        (own_model(id=f"{GALLERY}/versions/1"), {"id": f"{GALLERY}/versions/latest"}, ""),
        (own_model(sku="22", version="1.0"), {"sku": "22", "version": "latest"}, ""),
        (
            own_model(id=f"{GALLERY}/versions/1"),
            {"id": f"{GALLERY}/versions/2"},
            "comes from another image than its scale set now launches",
        ),
    ],
)
def test_azure_goes_by_the_model_that_was_applied(azure, machine, image, drift):
    azure.add_group("a", 1)
    azure.pools["a"].machine_extra[1] = machine
    azure.pools["a"].extra = {"properties": {"virtualMachineProfile": {"storageProfile": {"imageReference": image}}}}

    assert drifts(azure.open(**ON)) == [drift]


def test_an_azure_machine_with_a_model_of_its_own_drifts_by_its_size():
    from ebbtide.providers.azure.drift import drift_of

    machine = {"sku": {"name": "Standard_X2"}, "properties": own_model()}

    assert drift_of(machine, {"sku": {"name": "standard_x2"}}) == ""
    assert drift_of(machine, {"sku": {"name": "X4"}}) == "has the size Standard_X2, and its scale set now launches X4"


def test_gce_goes_by_the_instances_own_metadata(gce):
    provider = mig(gce, gce_url("a", project=123), gce_url("old"), gce_url("a", "regions/europe-west1"), None, "junk")

    assert drifts(provider) == [
        "",
        "comes from instance template old, and its group now launches a",
        "comes from instance template a in europe-west1, and its group now launches a",
        "",
        "",
    ]


def test_both_versions_of_a_canary_are_current(gce):
    provider = mig(gce, gce_url("canary"), gce_url("a"), gce_url("old"))
    canary = {"instanceTemplate": gce_url("canary"), "targetSize": {"fixed": 1}}
    gce.pools["a"].extra = {
        "instanceTemplate": gce_url("old"),
        "versions": [canary, {"instanceTemplate": gce_url("a")}],
    }

    assert drifts(provider) == ["", "", "comes from instance template old, and its group now launches a"]


def test_gce_asks_about_an_instance_once_unless_it_is_recreated(gce):
    provider, plain = mig(gce, *[gce_url("old")] * 51), gce.open()
    assert all(drifts(provider))
    drifts(plain)
    assert requests_of(gce, lambda: drifts(provider)) == requests_of(gce, lambda: drifts(plain))

    gce.origins[51], gce.pools["a"].machine_extra[51]["id"] = gce_url("a"), "99"

    assert requests_of(gce, lambda: drifts(provider)) == requests_of(gce, lambda: drifts(plain)) + 1
    assert list(map(bool, drifts(provider))) == [True] * 50 + [False]


def test_gce_looks_again_at_an_instance_that_awaits_its_intended_template(gce):
    from google.cloud import compute_v1 as compute

    from ebbtide.providers.gce.drift import TemplateDrift

    now = [0.0]
    finder = TemplateDrift(mig(gce, gce_url("old"))._clients, lambda: now[0])
    manager = compute.InstanceGroupManager(name="k8s-a", instance_template=gce_url("a"))
    members = {"a-1": compute.ManagedInstance(id=1, version={"instance_template": gce_url("a")})}
    assert finder.find(PROJECT, ZONE, manager, members)

    gce.origins[1], now[0] = gce_url("a"), 61.0
    assert finder.find(PROJECT, ZONE, manager, members) == {}
    now[0] = 1e6
    assert requests_of(gce, lambda: finder.find(PROJECT, ZONE, manager, members)) == 0


@pytest.fixture(params=["aws", "azure", "gce"])
def outdated(request):
    """A cloud whose one instance has drifted."""
    cloud = request.getfixturevalue(request.param)
    if request.param == "aws":
        asg(cloud, template("$Latest"), template("3"))
    elif request.param == "gce":
        mig(cloud, gce_url("old"))
    else:
        cloud.add_group("a", 1)
        cloud.pools["a"].machine_extra[1] = OLD_MODEL
    return cloud


def test_drift_costs_nothing_without_the_flag_or_in_a_workers_read(outdated):
    on, off, group_id = outdated.open(**ON), outdated.open(), outdated.group_id("a")

    assert requests_of(outdated, lambda: on.read(group_id)) == requests_of(outdated, lambda: off.read(group_id))
    assert requests_of(outdated, lambda: drifts(off)) == requests_of(outdated, lambda: off.read(group_id))
    assert drifts(off) == [""]
    assert all(drifts(on))


@pytest.mark.parametrize("outdated", ["aws", "gce"], indirect=True)
def test_a_missing_permission_leaves_the_group_readable_and_is_named(outdated, caplog):
    outdated.denied, outdated.instances_failure = {"DescribeLaunchTemplateVersions"}, Failure(403)

    (group,) = outdated.open(**ON).groups()

    assert (group.unreadable, [instance.drift for instance in group.instances.values()]) == ("", [""])
    assert group.drift_error.startswith("cannot read")
    assert group.drift_error in caplog.text
    assert group.drift_error in list(check_listing("cloud", [group]))[-1].detail


def test_after_a_failure_drift_is_asked_for_ever_more_rarely_until_it_works(caplog):
    now, asked = [0.0], []
    reader, group = DriftReader(lambda: now[0]), Group("a", 0, 1, 1, {"i": Instance("i")})
    failures = [ProviderError("down"), ProviderError("down"), Busy("throttled", 100)]

    def find():
        asked.append(now[0])
        if failures:
            raise failures.pop(0)
        return {"i": "is old"}

    seen = []
    for now[0] in range(0, 150, 10):
        seen.append(reader.add_to(group, find))

    assert asked == [0, 10, 30, 130, 140]
    assert [each.drift_error for each in seen] == ["down"] * 3 + ["throttled"] * 10 + [""] * 2
    assert seen[-1].instances["i"].drift == "is old"
    assert len(caplog.records) == 1
