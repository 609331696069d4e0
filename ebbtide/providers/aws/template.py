"""A new node of an Auto Scaling group: its instance type, then its tags, then its EKS managed node group."""

from typing import TYPE_CHECKING, Any

from ebbtide.cluster.objects import Node, Resources, Taint
from ebbtide.providers import declarations
from ebbtide.providers.aws.clients import Clients
from ebbtide.providers.base import ProviderError
from ebbtide.providers.declarations import GIB, GPU, MIB, under
from ebbtide.providers.reads import warn_once

if TYPE_CHECKING:
    from mypy_boto3_autoscaling.type_defs import AutoScalingGroupTypeDef as Asg

TAG = "k8s.io/cluster-autoscaler/node-template/"
_EFFECTS = {"NO_SCHEDULE": "NoSchedule", "NO_EXECUTE": "NoExecute", "PREFER_NO_SCHEDULE": "PreferNoSchedule"}


def tags_of(asg: "Asg") -> dict[str, str]:
    return {tag["Key"]: tag.get("Value", "") for tag in asg.get("Tags", [])}


def build_template(clients: Clients, asg: "Asg") -> Node:
    name, tags = asg["AutoScalingGroupName"], tags_of(asg)
    with clients.calls.reading(f"the instance type of {name}"):
        launch = _launch_data(clients, asg)
        capacity, arch = _machine(clients, name, launch)
    managed = _managed_node_group(clients, tags)
    zone = next(iter(asg["AvailabilityZones"]), "")
    system = "windows" if managed.get("amiType", "").startswith("WINDOWS") else "linux"
    region = clients.scaling.meta.region_name
    labels = declarations.machine_labels(launch.get("InstanceType", ""), region, zone, arch=arch, system=system)
    labels["topology.ebs.csi.aws.com/zone"] = zone
    labels |= under(f"{TAG}label/", tags)
    taints = [declarations.taint(name, key, text) for key, text in under(f"{TAG}taint/", tags).items()]
    if managed:
        labels["eks.amazonaws.com/nodegroup"] = managed["nodegroupName"]
        labels["eks.amazonaws.com/capacityType"] = managed.get("capacityType", "ON_DEMAND")
        labels |= managed.get("labels", {})
        taints += [Taint(t["key"], _EFFECTS[t["effect"]], t.get("value", "")) for t in managed.get("taints", [])]
        capacity["ephemeral-storage"] = managed.get("diskSize", 0) * GIB
    capacity |= declarations.resources(name, under(f"{TAG}resources/", tags | managed.get("tags", {})))
    return declarations.template_node(name, labels, taints, capacity)


def _launch_data(clients: Clients, asg: "Asg") -> dict[str, Any]:
    """Whatever holds the group's InstanceType or InstanceRequirements. Of several types, the first stands for all."""
    if configuration := asg.get("LaunchConfigurationName"):
        found = clients.scaling.describe_launch_configurations(LaunchConfigurationNames=[configuration])
        return dict(next(iter(found["LaunchConfigurations"]), {}))
    mixed = asg.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
    for override in mixed.get("Overrides", []):
        if "InstanceType" in override or "InstanceRequirements" in override:
            return dict(override)
    template = asg.get("LaunchTemplate") or mixed.get("LaunchTemplateSpecification")
    if not template:
        return {}
    key = "LaunchTemplateId" if "LaunchTemplateId" in template else "LaunchTemplateName"
    which: dict[str, Any] = {key: dict(template)[key], "Versions": [template.get("Version", "$Default")]}
    versions = clients.ec2.describe_launch_template_versions(**which)["LaunchTemplateVersions"]
    return dict(versions[0]["LaunchTemplateData"]) if versions else {}


def _machine(clients: Clients, name: str, launch: dict[str, Any]) -> tuple[Resources, str]:
    if instance_type := launch.get("InstanceType"):
        for kind in clients.ec2.describe_instance_types(InstanceTypes=[instance_type])["InstanceTypes"]:
            gpus = kind.get("GpuInfo", {}).get("Gpus", [])
            capacity = {
                "cpu": kind["VCpuInfo"]["DefaultVCpus"] * 1000,
                "memory": kind["MemoryInfo"]["SizeInMiB"] * MIB,
                GPU: sum(gpu.get("Count", 0) for gpu in gpus if gpu.get("Manufacturer") == "NVIDIA"),
            }
            return capacity, "arm64" if "arm64" in kind["ProcessorInfo"]["SupportedArchitectures"] else "amd64"
    if wanted := launch.get("InstanceRequirements"):
        # The least that any matching type has.
        nvidia = wanted.get("AcceleratorManufacturers") == ["nvidia"]
        capacity = {
            "cpu": wanted["VCpuCount"]["Min"] * 1000,
            "memory": wanted["MemoryMiB"]["Min"] * MIB,
            GPU: wanted.get("AcceleratorCount", {}).get("Min", 1) if nvidia else 0,
        }
        return capacity, "arm64" if wanted.get("CpuManufacturers") == ["amazon-web-services"] else "amd64"
    raise ProviderError(f"cannot tell which instance type {name} launches")


def _managed_node_group(clients: Clients, tags: dict[str, str]) -> dict[str, Any]:
    cluster, name = tags.get("eks:cluster-name"), tags.get("eks:nodegroup-name")
    if not cluster or not name:
        return {}
    with clients.calls.reading(f"the EKS node group {name}"):
        try:
            return dict(clients.eks.describe_nodegroup(clusterName=cluster, nodegroupName=name)["nodegroup"])
        except clients.eks.exceptions.ClientError as error:
            # Many roles made for Cluster Autoscaler lack this permission, and rely on tags.
            if error.response["ResponseMetadata"]["HTTPStatusCode"] != 403:
                raise
    warn_once(f"the template of {name} lacks its EKS labels and taints: allow eks:DescribeNodegroup")
    return {}
