"""Which resources and devices are GPUs or other accelerators, and which nodes have them."""

import re
from collections.abc import Iterable, Sequence
from functools import lru_cache

from ebbtide.cluster import keys
from ebbtide.cluster.devices import Device, ResourceSlice
from ebbtide.cluster.objects import Node, Resources
from ebbtide.planner.inputs import NodeGroups

_USUAL_GPU = "nvidia.com/gpu"
# A vendor's domain is not enough, since NVIDIA's and AMD's also name network cards.
_ACCELERATORS = re.compile(
    "|".join(
        (
            # Whole, shared or virtual, of any vendor: nvidia.com/gpu.shared, aliyun.com/gpu-mem, google.com/tpu.
            r".+/(.*[-_.])?([a-z]?gpu.*|([tn]pu|fpga|mlu|vcuda)([-_.].*)?)",
            # MIG slices, and GPUs that are named after their model.
            r"nvidia\.com/(mig-|grid|tesla|nvidia|rtx|(a|b|g[abhpv]|h|l|p|t|tu|v)\d).*",
            r"amd\.com/[cdqst]px_nps\d",
            r"gpu\.intel\.com/(i915|xe)",
            r"aws\.amazon\.com/neuron.*",
            r"cloud-tpus\.google\.com/.+",
            r"habana\.ai/gaudi",
            r"huawei\.com/ascend.*",
            r"microsoft\.com/directx",
        )
    ),
    re.IGNORECASE,
)
# Each as a word of a driver's name: gpu.nvidia.com, tpu.google.com, neuron.aws.com; dra.net, compute-domain.nvidia.com.
_ACCELERATOR_DRIVERS = re.compile(r"\b([a-z]?gpus?|[tn]pu|fpga|mlu|neuron|gaudi|ascend|accel(erator)?s?)\b", re.I)
_OTHER_DRIVERS = re.compile(
    r"\b(dra\.net|(dra)?net(work\w*)?\.|(nic|rdma|efa|sriov\w*|cpu|memory|compute-domain)\b)", re.I
)


@lru_cache(maxsize=1024)
def is_accelerator(resource: str) -> bool:
    return _ACCELERATORS.fullmatch(resource) is not None


def accelerators_in(resources: Resources) -> Resources:
    return {name: amount for name, amount in resources.items() if amount and is_accelerator(name)}


def accelerator_slices(slices: Iterable[ResourceSlice]) -> list[ResourceSlice]:
    """Those whose driver's name or whose devices' type says so."""
    return [each for each in slices if _is_accelerator_driver(each.driver) or any(map(_is_gpu, each.devices[:1]))]


def gpu_resource(node: Node, node_groups: NodeGroups, slices: Sequence[ResourceSlice] = ()) -> str:
    """The first resource or driver of a node's accelerators, even if it offers none yet. Empty for any other node."""
    if found := accelerators_in(node.allocatable):
        return min(found)
    if slices and (published := _published(node, node_groups, slices)):
        return published[0].driver
    if found := accelerators_in(node.capacity):
        return min(found)
    return _USUAL_GPU if _is_labelled(node, node_groups) else ""


def lacks_gpus(node: Node, node_groups: NodeGroups, slices: Sequence[ResourceSlice]) -> bool:
    """A GPU node is Ready some minutes before its driver reports the GPUs."""
    gpu = gpu_resource(node, node_groups, slices)
    return bool(gpu) and not node.allocatable.get(gpu) and not any(each.driver == gpu for each in slices)


def gpu_type(node: Node, node_groups: NodeGroups) -> str:
    """The value of the provider's GPU label, or else of another cloud's, since a dump names no provider."""
    return next(filter(None, map(node.labels.get, (node_groups.gpu_label, *keys.GPU_LABELS))), "")


def gpu_count(node: Node, slices: Sequence[ResourceSlice]) -> int:
    """Of a node that is known to have accelerators. The same cards may be offered both as a resource and in slices."""
    offered = accelerators_in(node.allocatable) or accelerators_in(node.capacity)
    published = published_count(accelerator_slices(slices) or _of_unknown_kind(slices))
    return max(offered[min(offered)] if offered else 0, published, *(count for _, count in node.declared_devices))


def published_count(slices: Iterable[ResourceSlice]) -> int:
    """NVIDIA's driver lists a card again for each other way to use it, under another type."""
    devices = [device for each in slices for device in each.devices]
    return sum(map(_is_gpu, devices)) or len(devices)


@lru_cache(maxsize=1024)
def _is_accelerator_driver(driver: str) -> bool:
    return _ACCELERATOR_DRIVERS.search(driver) is not None


def _is_gpu(device: Device) -> bool:
    return any(each.value == "gpu" and each.name.endswith("/type") for each in device.traits.attributes)


def _is_labelled(node: Node, node_groups: NodeGroups) -> bool:
    return not node.labels.keys().isdisjoint((node_groups.gpu_label, *keys.GPU_LABELS))


def _of_unknown_kind(slices: Iterable[ResourceSlice]) -> list[ResourceSlice]:
    return [each for each in slices if not _OTHER_DRIVERS.search(each.driver)]


def _published(node: Node, node_groups: NodeGroups, slices: Sequence[ResourceSlice]) -> list[ResourceSlice]:
    """If a label says that it has accelerators, their driver may go by a name that is not known here."""
    return accelerator_slices(slices) or (_of_unknown_kind(slices) if _is_labelled(node, node_groups) else [])
