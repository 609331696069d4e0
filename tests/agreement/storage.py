"""The themes about volumes."""

from ebbtide.cluster.quantity import parse_quantity
from tests.agreement.case import METERED_DRIVER

ZONE, REGION = "topology.kubernetes.io/zone", "topology.kubernetes.io/region"
OLD_ZONE = "failure-domain.beta.kubernetes.io/zone"
DRIVERS = ("disk.example.com", "ebs.csi.aws.com")
STORAGE = "storage.k8s.io/v1"


def mount(case, pod, source):
    pod["spec"].setdefault("volumes", []).append({"name": case.name("v"), **source})


def mount_claim(case, pod, pvc):
    mount(case, pod, {"persistentVolumeClaim": {"claimName": pvc["metadata"]["name"]}})


def add_claim(case, storage_class="", mode="ReadWriteOnce"):
    spec = {"accessModes": [mode], "storageClassName": storage_class, "resources": {"requests": {"storage": "2Gi"}}}
    return case.add("v1", "PersistentVolumeClaim", case.name("claim"), "shop", spec=spec)


def add_volume(case, driver=DRIVERS[0], mode="ReadWriteOnce"):
    name = case.name("pv")
    spec = {"accessModes": [mode], "capacity": {"storage": "2Gi"}, "csi": {"driver": driver, "volumeHandle": name}}
    return case.add("v1", "PersistentVolume", name, spec=spec)


def add_bound(case, driver=DRIVERS[0], mode="ReadWriteOnce"):
    pvc, volume = add_claim(case, mode=mode), add_volume(case, driver, mode)
    pvc["spec"]["volumeName"] = volume["metadata"]["name"]
    pvc["metadata"]["annotations"]["pv.kubernetes.io/bind-completed"] = "yes"
    volume["spec"]["claimRef"] = {"namespace": "shop", "name": pvc["metadata"]["name"]}
    pvc["status"] = volume["status"] = {"phase": "Bound"}
    return pvc, volume


def pin(case, volume):
    hosts = [node["metadata"]["name"] for node in case.nodes]
    terms = []
    for _ in range(case.pick(1, 1, 2)):
        key, values = case.pick((case.zone_key, ["a", "b", "c"]), (case.host_key, hosts))
        requirement = {"key": key, "operator": case.pick("In", "In", "In", "NotIn"), "values": case.some(values)}
        terms.append({"matchExpressions": [requirement]})
    volume["spec"]["nodeAffinity"] = {"required": {"nodeSelectorTerms": terms}}


def bound_volumes(case):
    for node in case.nodes:
        for key in case.pick([], [ZONE], [ZONE, REGION], [ZONE, REGION], [OLD_ZONE], [REGION], [ZONE, OLD_ZONE]):
            node["metadata"]["labels"][key] = "r" if key == REGION else case.pick("a", "a", "b")
    for _ in range(case.pick(1, 1, 2)):
        pvc, volume = add_bound(case)
        mount_claim(case, case.probe, pvc)
        if case.chance(0.5):
            pin(case, volume)
        else:
            key = case.pick(ZONE, ZONE, OLD_ZONE, REGION)
            volume["metadata"]["labels"][key] = "r" if key == REGION else case.pick("a", "b", "a__b", "b__c")


def attach(case, volume, node, driver):
    source = {"persistentVolumeName": volume["metadata"]["name"]}
    spec = {"attacher": driver, "nodeName": node["metadata"]["name"], "source": source}
    case.add(STORAGE, "VolumeAttachment", case.name("attachment"), spec=spec)


def attach_limits(case):
    driver = case.pick(*DRIVERS)
    own = [add_bound(case, driver, "ReadWriteMany") for _ in range(case.pick(1, 1, 2))]
    for pvc, _ in own:
        mount_claim(case, case.probe, pvc)
    if driver == "ebs.csi.aws.com" and case.chance(0.4):
        spec = own[-1][1]["spec"]
        spec["awsElasticBlockStore"] = {"volumeID": f"vol-{spec.pop('csi')['volumeHandle']}"}
    if driver == "ebs.csi.aws.com" and case.chance(0.3):
        mount(case, case.probe, {"awsElasticBlockStore": {"volumeID": f"vol-{case.name('inline')}"}})
    if case.drained:
        attach(case, own[0][1], case.drained, driver)
    limit_attachments(case, driver, own[0])


def limit_attachments(case, driver, own):
    for node in case.destinations:
        if case.chance(0.9):
            limit = {"allocatable": {"count": case.pick(0, 1, 2, 2, 3)}} if case.chance(0.9) else {}
            drivers = [{"name": driver, "nodeID": node["metadata"]["name"], **limit}]
            csi_node = case.add(STORAGE, "CSINode", node["metadata"]["name"], spec={"drivers": drivers})
            csi_node["metadata"]["annotations"]["storage.alpha.kubernetes.io/migrated-plugins"] = (
                "kubernetes.io/aws-ebs"
            )
        for use in case.some(["own", "same driver", "other driver", "left attached", "attached"], 0, 2):
            pvc, volume = own if use == "own" else add_bound(case, "other.example.com" if "other" in use else driver)
            if use != "left attached":
                mount_claim(case, case.add_resident(node), pvc)
            if use.endswith("attached"):
                attach(case, volume, node, driver)


def exclusive_volumes(case):
    if case.chance(0.6):
        pvc, _ = add_bound(case, mode=case.pick("ReadWriteOncePod", "ReadWriteOncePod", "ReadWriteMany"))
        mount_claim(case, case.probe, pvc)
        if case.chance(0.5):
            mount_claim(case, case.add_resident(case.pick(*case.destinations)), pvc)
        return
    kind = case.pick("gcePersistentDisk", "iscsi")
    for pod in [case.probe, *(case.add_resident(node) for node in case.destinations if case.chance(0.7))]:
        disk = case.pick("one", "one", "two")
        iscsi = {"targetPortal": "10.0.0.1:3260", "iqn": f"iqn.2001-04.com.example:{disk}", "lun": 0}
        mount(case, pod, {kind: (iscsi if kind == "iscsi" else {"pdName": disk}) | {"readOnly": case.chance(0.5)}})


def unbound_claims(case):
    """A running pod's claims are bound, so a drained probe gets none of these."""
    if case.drained:
        case.nodes.remove(case.drained)
        case.residents = [pod for pod in case.residents if pod["spec"]["nodeName"] != case.drained["metadata"]["name"]]
        case.drained = None
    way = case.pick(*["provisioned", "static"] * 4, *["selected", "metered"] * 2, "immediate", "absent", "deleting")
    name = case.name("class")
    if way == "absent":
        mount(case, case.probe, {"persistentVolumeClaim": {"claimName": name}})
        return
    add_class(case, name, way)
    pvcs = [add_claim(case, name) for _ in range(case.pick(1, 1, 1, 2))]
    for pvc in pvcs:
        mount_claim(case, case.probe, pvc)
    metadata = pvcs[0]["metadata"]
    if way == "selected":
        metadata["annotations"]["volume.kubernetes.io/selected-node"] = case.pick(*case.nodes)["metadata"]["name"]
    elif way == "deleting":
        metadata |= {"finalizers": ["kubernetes.io/pvc-protection"], "deletionGracePeriodSeconds": 1}
    elif way == "metered":
        report_capacity(case, name)
    elif way == "static" or case.chance(0.3):
        offer_volumes(case, name, pvcs[0])


def add_class(case, name, way):
    provisioner = {"static": "kubernetes.io/no-provisioner", "metered": METERED_DRIVER}.get(way, DRIVERS[0])
    mode = "Immediate" if way == "immediate" else "WaitForFirstConsumer"
    storage_class = case.add(STORAGE, "StorageClass", name, provisioner=provisioner, volumeBindingMode=mode)
    if way != "static" and case.chance(0.6):
        storage_class["allowedTopologies"] = [
            {"matchLabelExpressions": [{"key": key, "values": case.some(values)}]}
            for key, values in case.some([(case.zone_key, ["a", "b", "c"]), (case.rack_key, ["r1", "r2"])])
        ]
    return provisioner


def report_capacity(case, storage_class):
    for node in case.some(case.nodes, 1, 4):
        report = case.add(STORAGE, "CSIStorageCapacity", case.name("room"), "batch", storageClassName=storage_class)
        report["nodeTopology"] = {"matchLabels": {case.host_key: node["metadata"]["name"]}}
        for field in case.pick(["capacity"], ["capacity"], ["capacity", "maximumVolumeSize"]):
            report[field] = case.pick("1Gi", "2Gi", "9Gi")


def make_spare_sizes_differ(case):
    """Of equal volumes the scheduler takes any, and so what it leaves for the next pod would vary."""
    volumes = (each for each in case.others if each["kind"] == "PersistentVolume")
    for number, volume in enumerate(each for each in volumes if each.get("status") == {"phase": "Available"}):
        volume["spec"]["capacity"] = {
            "storage": str(int(parse_quantity(volume["spec"]["capacity"]["storage"])) + number)
        }


def offer_volumes(case, storage_class, pvc):
    if case.chance(0.15):
        pvc["spec"]["selector"] = {"matchLabels": {"speed": "fast"}}
    for _ in range(case.pick(1, 2, 3, 4)):
        volume = add_volume(case, mode=case.pick(*["ReadWriteOnce"] * 7, "ReadOnlyMany"))
        volume["metadata"]["labels"]["speed"] = case.pick("fast", "fast", "slow")
        volume["spec"] |= {
            "storageClassName": storage_class,
            "capacity": {"storage": case.pick("1Gi", "2Gi", "2Gi", "5Gi", "5Gi")},
            "volumeMode": case.pick(*["Filesystem"] * 9, "Block"),
        }
        if case.chance(0.15):
            volume["spec"]["claimRef"] = {"namespace": "shop", "name": case.pick(pvc["metadata"]["name"], "another")}
        volume["status"] = {"phase": case.pick(*["Available"] * 9, "Released")}
        pin(case, volume)
