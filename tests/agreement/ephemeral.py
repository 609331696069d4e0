"""Generic ephemeral volumes. Each probe gets the PVCs that the ephemeral volume controller would make for it."""

import copy
from functools import partial

from tests.agreement import storage
from tests.agreement.case import name_of, owned_by


def ephemeral_volumes(case, *, several):
    way = case.pick("provisioned", "provisioned", "static", "static", "metered", "metered", "immediate")
    storage_class = case.name("class")
    provisioner = storage.add_class(case, storage_class, way)
    driver = storage.DRIVERS[0] if way == "static" else provisioner
    count = case.pick(1, 1, 2)
    for _ in range(count):
        size = {"requests": {"storage": case.pick("1Gi", "2Gi", "2Gi")}}
        spec = {"accessModes": [case.pick(*["ReadWriteOnce"] * 3, "ReadWriteOncePod")], "resources": size}
        template = {"spec": spec | {"storageClassName": storage_class}}
        storage.mount(case, case.probe, {"ephemeral": {"volumeClaimTemplate": template}})
    if way == "metered":
        storage.report_capacity(case, storage_class)
    if way == "static":
        storage.offer_volumes(case, storage_class, storage.add_claim(case, storage_class))
        for _ in range(case.pick(1, 2, 3) * several):
            spare = storage.add_volume(case)
            spare["spec"]["storageClassName"], spare["status"] = storage_class, {"phase": "Available"}
            storage.pin(case, spare)
    if "attach limits" not in case.themes and case.chance(0.4):
        storage.limit_attachments(case, driver, storage.add_bound(case, driver))
    # The scheduler holds each PVC alone against the capacity, and counts no spare volume against an attach limit.
    is_limited = any(each["kind"] == "CSINode" for each in case.others)
    if case.drained and {"metered": several or count > 1, "static": is_limited}.get(way):
        case.overlooked = "new volumes"
    case.controllers.append(partial(make_claims, case, way, driver))


def make_claims(case, way, driver, pod):
    for volume in pod["spec"].get("volumes", []):
        if "ephemeral" not in volume:
            continue
        spec = copy.deepcopy(volume["ephemeral"]["volumeClaimTemplate"]["spec"])
        pvc = case.add("v1", "PersistentVolumeClaim", f"{name_of(pod)}-{volume['name']}", "shop", spec=spec)
        pvc["metadata"]["ownerReferences"] = owned_by(pod)
        if way == "immediate":
            if case.drained or case.chance(0.8):
                # The provisioner is free to choose. This one makes the new volume where the old one was.
                bound = volume_for(case, pvc, driver)
                storage.pin(case, bound)
                pvc["spec"]["volumeName"] = name_of(bound)
                pvc["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes"
                pvc["status"] = bound["status"] = {"phase": "Bound"}
        elif case.drained:
            old = released_volume(case, pvc, driver, case.drained)
            case.was(old, {"status": {"phase": "Bound"}, "spec": {"claimRef": {"uid": None}}})
            done = {"annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
            case.was(pvc, {"metadata": done, "spec": {"volumeName": name_of(old)}, "status": {"phase": "Bound"}})
        elif case.chance(0.25):
            # Of an earlier pod of the same name, as a StatefulSet has them.
            released_volume(case, pvc, driver, case.pick(*case.nodes))
        elif case.chance(0.15):
            pvc["metadata"]["ownerReferences"][0]["uid"] = "an-earlier-pod"
        elif case.chance(0.05):
            case.others.remove(pvc)


def volume_for(case, pvc, driver):
    volume = storage.add_volume(case, driver, pvc["spec"]["accessModes"][0])
    volume["spec"]["storageClassName"] = pvc["spec"]["storageClassName"]
    volume["spec"]["claimRef"] = {"namespace": "shop", "name": name_of(pvc)}
    return volume


def released_volume(case, pvc, driver, node):
    volume = volume_for(case, pvc, driver)
    volume["spec"]["claimRef"]["uid"] = "an-earlier-claim"
    local = {"key": case.host_key, "operator": "In", "values": [name_of(node)]}
    volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": [{"matchExpressions": [local]}]}}
    volume["status"] = {"phase": "Released"}
    return volume
