"""Whether a machine of a scale set comes from an earlier model. The listing says, so no request is made."""

from collections.abc import Mapping
from typing import Any

_IMAGE_FIELDS = ("id", "sharedGalleryImageId", "communityGalleryImageId", "publisher", "offer", "sku", "version")


def drift_of(machine: Mapping[str, Any], scale_set: Mapping[str, Any]) -> str:
    properties = machine.get("properties", {})
    is_protected = _part(properties, "protectionPolicy").get("protectFromScaleSetActions")
    if properties.get("latestModelApplied") is not False or is_protected:
        return ""
    if properties.get("modelDefinitionApplied") != "VirtualMachine":
        return "comes from an earlier model of its scale set"
    # An update of one machine gives it a model of its own, which is never the latest. Its successor may get one too.
    size, wanted_size = _part(machine, "sku").get("name"), scale_set["sku"].get("name")
    if _differ(size, wanted_size):
        return f"has the size {size}, and its scale set now launches {wanted_size}"
    image = _part(properties, "storageProfile", "imageReference")
    wanted = _part(scale_set, "properties", "virtualMachineProfile", "storageProfile", "imageReference")
    if any(_differ(image.get(field), wanted.get(field)) for field in _IMAGE_FIELDS):
        return "comes from another image than its scale set now launches"
    return ""


def _part(resource: Mapping[str, Any], *path: str) -> Mapping[str, Any]:
    for key in path:
        resource = resource.get(key) or {}
    return resource


def _differ(own: str | None, wanted: str | None) -> bool:
    if not own or not wanted:
        return False
    # A machine may name the version that "latest", or a gallery image without a version, stood for.
    own, wanted = own.lower(), wanted.lower().removesuffix("/versions/latest")
    return wanted not in ("latest", own, own.partition("/versions/")[0])
