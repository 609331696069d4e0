"""Builders for device classes, slices, resource claims and the pods that use them."""

from tests.planner.manifests import manifest, pod

DRIVER = "gpu.example.com"


def _selectors(expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def device_class(name="gpu", *selectors):
    return manifest("DeviceClass", name, spec={"selectors": _selectors(selectors)})


def device(name, memory="16Gi", fields=None, **attributes):
    types = {str: "string", int: "int", bool: "bool"}
    attributes = {key: {types[type(value)]: value} for key, value in attributes.items()}
    return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": memory}}, **(fields or {})}


def cards(on, devices=1, *, pool=None, name=None, driver=DRIVER, generation=1, slices=1, **spec):
    """A slice of node `on`, or with "" of the nodes that `spec` selects. `devices` is a list, or how many."""
    devices = [device(f"gpu-{number}") for number in range(devices)] if isinstance(devices, int) else devices
    described = {"name": pool or on, "generation": generation, "resourceSliceCount": slices}
    spec = {"driver": driver, "pool": described, "devices": devices, **({"nodeName": on} if on else {}), **spec}
    return manifest("ResourceSlice", name or f"{pool or on}-{driver}", spec=spec)


def exactly(count=1, *selectors, of="gpu", **fields):
    """`count` may be "All"."""
    amount = {"allocationMode": "All"} if count == "All" else {"allocationMode": "ExactCount", "count": count}
    return {"deviceClassName": of, "selectors": _selectors(selectors), **amount, **fields}


def wanting(*requests, **fields):
    """A claim's spec, with the requests r0, r1 and so on. A list is a firstAvailable, of s0, s1 and so on."""

    def named(number, request):
        if isinstance(request, list):
            return {"name": f"r{number}", "firstAvailable": [{"name": f"s{n}"} | e for n, e in enumerate(request)]}
        return {"name": f"r{number}", "exactly": request}

    return {"devices": {"requests": [named(*each) for each in enumerate(requests or [exactly()])], **fields}}


def claim_template(name, spec=None):
    return manifest("ResourceClaimTemplate", name, {"namespace": "shop"}, spec={"spec": spec or wanting()})


def resource_claim(name, spec=None, *, on="", holds=(0,), users=(), pool=None, reach=None, driver=DRIVER, **result):
    """With `on` or `pool` it is allocated, to the devices gpu-N that `holds` numbers. `users` are names of pods."""
    status = {}
    if on or pool:
        results = [{"driver": driver, "pool": pool or on, "device": f"gpu-{n}", **result} for n in holds]
        here = {"nodeSelectorTerms": [{"matchFields": [{"key": "metadata.name", "operator": "In", "values": [on]}]}]}
        status["allocation"] = {"devices": {"results": results}, "nodeSelector": here if on else reach}
        status["reservedFor"] = [{"resource": "pods", "name": user, "uid": user} for user in users]
    return manifest("ResourceClaim", name, {"namespace": "shop"}, spec=spec or wanting(), status=status)


def gpu_pod(name, on="", holds=(0,), spec=None, *, claim=None, **options):
    """A pod, its app's claim template, and its claim. Without `spec` it asks for as many cards as it `holds`."""
    app, spec = name.rsplit("-", 1)[0], spec or wanting(exactly(len(holds)))
    status = {"resourceClaimStatuses": [{"name": "card", "resourceClaimName": f"{name}-card"}]}
    entries = [{"name": "card", "resourceClaimTemplateName": f"{app}-cards"}]
    return [
        claim_template(f"{app}-cards", spec),
        resource_claim(f"{name}-card", spec, **{"on": on, "holds": holds, "users": [name], **(claim or {})}),
        pod(name, on, status=status, resourceClaims=entries, **options),
    ]


def sharing(name, on, claim, **options):
    """A pod that names a claim."""
    return pod(name, on, resourceClaims=[{"name": "card", "resourceClaimName": claim}], **options)
