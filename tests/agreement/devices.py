"""Device classes, slices and resource claims. It also does what the resource claim controller would."""

import copy
from dataclasses import dataclass
from functools import partial

from tests.agreement.case import name_of, owned_by, uid_of

RESOURCE = "resource.k8s.io/v1"
NUMA = "topology.example.com/numa"


def resource_claims(case, *, several):
    case.publishes_to_all = case.chance(0.15)
    Hardware(case, several).generate()


def sentinel(case):
    """A probe that fits as soon as the scheduler knows the case's one slice."""
    hardware, node = Hardware(case, several=True), case.add_node()
    node["status"]["capacity"] = node["status"]["allocatable"]
    wanted = {"name": "one", "exactly": {"deviceClassName": hardware.device_class("nic")}}
    claim = hardware.add_claim({"devices": {"requests": [wanted]}})
    case.probe["spec"]["resourceClaims"] = [{"name": "use", "resourceClaimName": name_of(claim)}]
    hardware.add_slice(Pool(hardware.nic, name_of(node), {"nodeName": name_of(node)}, [node], []), ["d0"], 1, 1)


@dataclass
class Pool:
    driver: str
    name: str
    # The field of its slices that says which nodes they serve.
    reach: dict
    nodes: list[dict]
    free: list[str]


class Hardware:
    def __init__(self, case, several):
        self.case, self.several = case, several
        self.gpu, self.nic = f"gpu.{case.prefix}.test", f"nic.{case.prefix}.test"
        self.pools, self.classes = [], {}
        self.has_nics = False
        # By the name of a template.
        self.specs = {}
        # By the name of a claim: its status while the probes still ran.
        self.old_allocations = {}

    def generate(self):
        case = self.case
        self.publish()
        for _ in range(case.pick(1, 1, 1, 2)):
            way = case.pick(*[self.use_template] * 5, self.use_own_claim, self.use_own_claim, self.use_shared_claim)
            case.probe["spec"].setdefault("resourceClaims", []).append({"name": case.name("use"), **way()})
        for pool in self.pools:
            if pool.free and pool.nodes and case.chance(0.4):
                self.occupy(pool, admin=case.chance(0.25))
        case.controllers.append(self.make_claims)

    # Slices

    def publish(self):
        """With several probes a node reaches one slice of each driver: the scheduler tries them in random order."""
        case = self.case
        wide = case.pick(self.gpu, self.nic, self.nic) if case.publishes_to_all or case.chance(0.35) else ""
        if case.publishes_to_all:
            self.add_pool(wide, {"allNodes": True}, case.nodes)
        elif wide:
            for zones in case.pick([["a"]], [["a"], ["b"]], [["a", "b"]]):
                term = {"matchExpressions": [{"key": case.zone_key, "operator": "In", "values": zones}]}
                nodes = [node for node in case.nodes if node["metadata"]["labels"].get(case.zone_key) in zones]
                self.add_pool(wide, {"nodeSelector": {"nodeSelectorTerms": [term]}}, nodes)
        self.has_nics = wide == self.nic or case.chance(0.2)
        for node in case.nodes:
            drivers = [self.gpu] * case.pick(0, *[1] * 7, 1 if self.several else 2)
            for driver in drivers + [self.nic] * (self.has_nics and case.chance(0.5)):
                if not (self.several and driver == wide):
                    self.add_pool(driver, {"nodeName": name_of(node)}, [node])

    def add_pool(self, driver, reach, nodes):
        case = self.case
        names = [f"d{i}" for i in range(case.pick(1, 2, 2, 3, 4, 4, 6))]
        pool = Pool(driver, case.name("pool"), reach, nodes, names)
        parts = [names[:1], names[1:]] if not self.several and case.chance(0.25) else [names]
        # An incomplete pool that all nodes reach would stop the requests for all devices in other cases too.
        missing = "allNodes" not in reach and case.chance(0.04)
        # The planner keeps a node with an incomplete pool for its unknown utilization, wherever its pods fit.
        missing &= not (case.drained and reach.get("nodeName") == name_of(case.drained))
        for part in parts:
            self.add_slice(pool, part, 2, len(parts) + missing)
        if case.chance(0.25):
            self.add_slice(pool, ["d0", "old1", "old2"], 1, 1)
        self.pools.append(pool)

    def add_slice(self, pool, names, generation, count):
        spec = {
            "driver": pool.driver,
            "pool": {"name": pool.name, "generation": generation, "resourceSliceCount": count},
            "devices": [self.device(pool.driver, name) for name in names],
        }
        self.case.add(RESOURCE, "ResourceSlice", self.case.name("slice"), spec=spec | pool.reach)

    def device(self, driver, name):
        case = self.case
        numa = case.pick(*[{"int": 0}, {"int": 1}] * 4, {"string": "0"}, {"bool": False}, None)
        attributes = {NUMA: numa} if numa else {}
        if driver == self.nic:
            return {"name": name, "attributes": attributes}
        attributes |= {
            case.pick("model", f"{driver}/model"): {"string": case.pick("A100", "A100", "H100", "L4")},
            "index": {"int": case.pick(0, 1, 2, 3)},
            "shared": {"bool": case.chance(0.3)},
            "firmware": {"version": case.pick("1.9.0", "1.10.0", "1.10.0", "1.10.0-rc.1", "2.0.0+b7")},
        }
        if case.chance(0.5):
            attributes["profile"] = {"string": case.pick("1g", "2g")}
        memory = case.pick("16Gi", "40Gi", "40960Mi", "42G", "80Gi")
        return {"name": name, "attributes": attributes, "capacity": {"memory": {"value": memory}}}

    # Requests

    def selector(self):
        case = self.case
        own, memory = f"device.attributes['{self.gpu}']", f"device.capacity['{self.gpu}'].memory"
        if case.chance(0.02):
            # Each of these fails on some devices.
            return case.pick(f"{own}.profile == '1g'", f"6 / {own}.index > 2", f"{own}.model > 1")
        return case.pick(
            f"{own}.model == 'A100'",
            f"{own}.model != 'A100'",
            f"{own}.model in ['H100', 'A100']",
            f"{own}.model.lowerAscii().matches('^[ah]1')",
            f"{own}.model.startsWith('H') || {own}.index < 2",
            f"{own}.index % 2 == 0",
            f"!{own}.shared",
            f"has({own}.profile) && {own}.profile == '1g'",
            f"{own}.?profile.orValue('2g') == '2g'",
            f"'numa' in device.attributes['topology.example.com'] && !('x' in device.attributes['{self.nic}'])",
            f"cel.bind(gpu, {own}, gpu.index >= 1 && gpu.model != 'L4')",
            f"{memory}.compareTo(quantity('40Gi')) {case.pick('>=', '==', '<')} 0",
            f"{memory}.{case.pick('isGreaterThan', 'isLessThan')}(quantity('42G'))",
            f"{memory} == quantity('40Gi')",
            f"{own}.firmware.{case.pick('isGreaterThan', 'isLessThan')}(semver('1.10.0-rc.2'))",
            f"{own}.firmware.compareTo(semver('{case.pick('1.10.0', '2.0.0')}')) {case.pick('>=', '==')} 0",
            f"{own}.firmware.major() == 1",
        )

    def device_class(self, kind):
        case = self.case
        if kind not in self.classes:
            self.classes[kind] = case.name("class")
            expressions = [] if kind == "any" else [f"device.driver == '{self.nic if kind == 'nic' else self.gpu}'"]
            expressions += [self.selector()] if kind == "some gpus" else []
            if kind != "missing":
                case.add(RESOURCE, "DeviceClass", self.classes[kind], spec={"selectors": cel(expressions)})
        return self.classes[kind]

    def alternative(self):
        case = self.case
        # A class without selectors would take the devices of other cases' slices for all nodes, or of two drivers.
        is_alone = not case.publishes_to_all and not (self.several and self.has_nics)
        kind = case.pick(*["gpu"] * 4, "some gpus", *["any"] * 2 * is_alone, *["nic"] * 4 * self.has_nics)
        wanted = {"deviceClassName": self.device_class("missing" if case.chance(0.01) else kind)}
        if "gpu" in kind and case.chance(0.45):
            wanted["selectors"] = cel(self.selector() for _ in range(case.pick(1, 1, 1, 2)))
        return wanted | case.pick({}, {}, {}, {"count": 1}, {"count": 2}, {"count": 2}, {"allocationMode": "All"})

    def claim_spec(self):
        case, requests, names = self.case, [], []
        for name in ("one", "two", "three")[: case.pick(1, 1, 1, 1, 2, 2, 3)]:
            names.append(name)
            if case.chance(0.25):
                options = [{"name": f"s{i}"} | self.alternative() for i in range(case.pick(2, 2, 3))]
                for fallback in options[1:]:
                    # kube-scheduler 1.34 gets these wrong, and most are not modelled, so they are kept rare.
                    if "allocationMode" in fallback and case.chance(0.6):
                        del fallback["allocationMode"]
                if any("allocationMode" in fallback for fallback in options[1:]):
                    case.overlooked = "All as a fallback"
                requests.append({"name": name, "firstAvailable": options})
                names.append(f"{name}/{case.pick('s0', 's1')}")
            else:
                admin = {"adminAccess": True} if case.chance(0.15) else {}
                requests.append({"name": name, "exactly": self.alternative() | admin})
        # With a request for all devices, a constraint that one of them breaks is an error, which is not modelled.
        wants_all = "allocationMode" in str(requests)
        constraints = [
            {"matchAttribute": attribute, "requests": case.some(names) if case.chance(0.4) else []}
            for attribute in case.some([NUMA, f"{self.gpu}/{case.pick('model', 'firmware', 'profile')}"], 1, 2)
            if case.chance(0.02 if wants_all else 0.35)
        ]
        return {"devices": {"requests": requests, "constraints": constraints}}

    # Claims

    def add_claim(self, spec):
        return self.case.add(RESOURCE, "ResourceClaim", self.case.name("devices"), "shop", spec=copy.deepcopy(spec))

    def use_template(self):
        name = self.case.name("template")
        self.specs[name] = self.claim_spec()
        self.case.add(RESOURCE, "ResourceClaimTemplate", name, "shop", spec={"spec": self.specs[name]})
        return {"resourceClaimTemplateName": name}

    def use_own_claim(self):
        """One that only probes use. It is deallocated when the last of them has gone."""
        claim = self.add_claim(self.claim_spec())
        if self.case.drained:
            self.old_allocations[name_of(claim)] = status = self.held_on_drained_node()
            self.case.was(claim, {"status": status})
            self.case.controllers.append(partial(self.hand_over, claim, status))
        return {"resourceClaimName": name_of(claim)}

    def hand_over(self, claim, status, pod):
        """It is a race whether a replacement pod joins a claim before the last old pod has left. Here it does."""
        allocation = status["allocation"]
        pool = next((pool for pool in self.pools if pool.name == allocation["devices"]["results"][0]["pool"]), None)
        uses = [use.get("resourceClaimName") for use in pod["spec"].get("resourceClaims", [])]
        if pod is not self.case.probe and name_of(claim) in uses and pool and len(pool.nodes) > 1:
            leaving = {"resource": "pods", "name": "leaving", "uid": "leaving"}
            claim["status"] = {"allocation": allocation, "reservedFor": [leaving]}

    def use_shared_claim(self):
        """One that another pod keeps allocated."""
        usable = [pool for pool in self.pools if pool.free and pool.nodes]
        wide = [pool for pool in usable if "nodeName" not in pool.reach]
        if not usable:
            return self.use_template()
        claim = self.occupy(self.case.pick(*usable, *wide * 4), admin=False)
        if self.case.drained:
            self.old_allocations[name_of(claim)] = status = copy.deepcopy(claim["status"])
            self.case.was(claim, {"status": status})
        return {"resourceClaimName": name_of(claim)}

    def occupy(self, pool, *, admin):
        case = self.case
        names = case.some(pool.free, 1, 2)
        wanted = {"deviceClassName": self.device_class("nic" if pool.driver == self.nic else "gpu")}
        wanted |= {"count": len(names)} | ({"adminAccess": True} if admin else {})
        claim = self.add_claim({"devices": {"requests": [{"name": "one", "exactly": wanted}]}})
        pod = case.add_resident(case.pick(*pool.nodes))
        pod.pop("status", None)
        pod["spec"]["resourceClaims"] = [{"name": "use", "resourceClaimName": name_of(claim)}]
        claim["status"] = {"allocation": allocate(pool, names, admin=admin), "reservedFor": [consumer(pod)]}
        return claim

    def held_on_drained_node(self):
        """The status of a running probe's claim. Devices that other nodes reach are the ones that matter."""
        drained = self.case.drained
        near = [pool for pool in self.pools if pool.free and any(node is drained for node in pool.nodes)]
        if not near:
            self.add_pool(self.gpu, {"nodeName": name_of(drained)}, [drained])
        pool = near[0] if near else self.pools[-1]
        return {"allocation": allocate(pool, self.case.some(pool.free, 1, 2), admin=False), "reservedFor": []}

    def make_claims(self, pod):
        case, generated = self.case, []
        is_early = not case.drained and case.chance(0.3)
        for use in pod["spec"].get("resourceClaims", []):
            if status := self.old_allocations.get(use.get("resourceClaimName")):
                status["reservedFor"].append(consumer(pod))
            if template := use.get("resourceClaimTemplateName"):
                claim = self.add_claim(self.specs[template])
                claim["metadata"]["ownerReferences"] = owned_by(pod)
                claim["metadata"]["annotations"]["resource.kubernetes.io/pod-claim-name"] = use["name"]
                generated.append({"name": use["name"], "resourceClaimName": name_of(claim)})
                if case.drained:
                    case.was(claim, {"status": self.held_on_drained_node() | {"reservedFor": [consumer(pod)]}})
                elif is_early:
                    case.was(claim, None)
        if generated:
            pod["status"] = {"resourceClaimStatuses": generated}
        if is_early:
            case.was(pod, {"status": {"resourceClaimStatuses": None}})


def cel(expressions):
    return [{"cel": {"expression": expression}} for expression in expressions]


def consumer(pod):
    return {"resource": "pods", "name": name_of(pod), "uid": uid_of(pod)}


def allocate(pool, names, *, admin):
    if not admin:
        pool.free = [name for name in pool.free if name not in names]
    common = {"request": "one", "driver": pool.driver, "pool": pool.name} | ({"adminAccess": True} if admin else {})
    allocation = {"devices": {"results": [common | {"device": name} for name in names]}}
    if node := pool.reach.get("nodeName"):
        term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": [node]}]}
        return allocation | {"nodeSelector": {"nodeSelectorTerms": [term]}}
    return allocation | {key: value for key, value in pool.reach.items() if key == "nodeSelector"}
