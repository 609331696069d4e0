"""Seeded cases. Each mixes a few themes, and each theme aims at the corners of one of kube-scheduler's filters."""

import copy

from ebbtide.cluster.keys import HARD_TAINT
from tests.agreement import devices, ephemeral, storage
from tests.agreement.case import CORDON, NAMESPACES, OVERHEADS, SCHEDULERS, Case

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
MEBI = 1 << 20
# Amounts are a few of these units, so that sums often land exactly on a node's limit.
UNITS = {
    "cpu": 250,
    "memory": 256 * MEBI,
    "ephemeral-storage": 10**9,
    "hugepages-2Mi": 2 * MEBI,
    "example.com/dongle": 1,
}
INDIVISIBLE = ("hugepages-2Mi", "example.com/dongle")


def generate(seed):
    case = Case(seed)
    focus, several = FOCUS_BY_LAST_DIGIT.get(seed % 10), seed % 3 == 1
    for _ in range(case.pick(1, 2, 2, 3, 3, 4)):
        case.add_node()
    if case.chance(0.65) or several:
        case.drained = case.add_node("drained")
    options = [theme for theme in THEMES if not (theme == "unbound claims" and (several or focus))]
    count = case.pick(0, 0, 1) if focus else case.pick(1, 1, 2) if several else case.pick(1, 2, 2, 2, 3, 4)
    case.themes = sorted(case.dice.sample(options, count))
    for theme in case.themes:
        THEMES[theme](case)
    case.themes += [focus] * bool(focus) + [SEVERAL] * several
    if focus:
        FOCUSES[focus](case, several=several)
    if several:
        companions(case)
        storage.make_spare_sizes_differ(case)
    # One for all the probes, since each profile of the scheduler has its own record of the volumes that it chose.
    scheduler = SCHEDULERS[case.chance(0.1)]
    for probe in case.probes:
        probe["spec"]["schedulerName"] = scheduler
        for controller in case.controllers:
            controller(probe)
    if case.drained:
        case.drained["spec"]["unschedulable"] = True
        case.drained["spec"]["taints"] += [{"key": HARD_TAINT, "value": "1", "effect": "NoSchedule"}, CORDON]
    for node in case.nodes:
        node["status"]["capacity"] = node["status"]["allocatable"]
    return case


def companions(case):
    """Replicas of the probe, and other pods that compete with it or depend on it."""
    for _ in range(case.pick(1, 2, 2, 3)):
        is_replica = case.chance(0.6)
        pod = case.add_companion(replica=is_replica)
        if not is_replica:
            view = copy.copy(case)
            view.probe, view.name = pod, case.name
            case.pick(ask_for_cpu, ask_for_cpu, host_ports, pod_affinity, pod_anti_affinity, spread)(view)
    if case.chance(0.15):
        # The first pod has no place until the last has moved.
        leader = case.companions[-1]["metadata"]["labels"]["role"] = "leader"
        term = {"labelSelector": {"matchLabels": {"role": leader}}, "topologyKey": case.zone_key}
        case.probe["spec"].setdefault("affinity", {})["podAffinity"] = {REQUIRED: [term]}


def ask_for_cpu(case):
    ask(case, case.probe, ["cpu"])
    for node in case.destinations:
        node["status"]["allocatable"]["cpu"] = quantity(case, "cpu", case.dice.randint(3, 12))


def quantity(case, resource, units):
    amount = units * UNITS[resource]
    if resource in INDIVISIBLE:
        return str(amount)
    if amount and case.chance(0.15):
        amount += case.pick(-1, 1)
    if resource == "cpu":
        return case.pick(f"{amount}m", str(amount / 1000), f"{amount}e-3", f"{max(0, amount * 1000 - 400)}u")
    return case.pick(str(amount), f"{amount / MEBI:.20f}Mi", f"{amount / 1000}k", f"{max(0, amount * 1000 - 200)}m")


def container(case, name, resources):
    asks = {resource: quantity(case, resource, case.pick(0, 1, 1, 2, 3)) for resource in resources if case.chance(0.8)}
    if "hugepages-2Mi" in asks:
        asks.setdefault("memory", "0")
    if case.chance(0.15):
        return {"name": name, "image": "app", "resources": {"limits": asks}}
    limits = {resource: amount for resource, amount in asks.items() if resource in INDIVISIBLE}
    return {"name": name, "image": "app", "resources": {"requests": asks, "limits": limits}}


def ask(case, pod, resources):
    spec = pod["spec"]
    spec["containers"] = [container(case, f"main{i}", resources) for i in range(case.pick(1, 1, 2))]
    spec["initContainers"] = [
        container(case, f"init{i}", resources) | ({"restartPolicy": "Always"} if case.chance(0.5) else {})
        for i in range(case.pick(0, 0, 1, 2, 3))
    ]
    if case.chance(0.2):
        spec["runtimeClassName"] = case.pick(*OVERHEADS)


def requests(case):
    resources = case.some(UNITS)
    ask(case, case.probe, resources)
    for node in case.destinations:
        for resource in resources:
            if resource in ("cpu", "memory") or case.chance(0.9):
                node["status"]["allocatable"][resource] = quantity(case, resource, case.dice.randint(2, 10))
        if case.chance(0.7):
            ask(case, case.add_resident(node), resources)


def whole_pod_requests(case):
    resource = case.pick("cpu", "memory")
    for pod in [case.probe, *(case.add_resident(node) for node in case.destinations if case.chance(0.6))]:
        if "requests" in case.themes and pod is case.probe:
            continue
        if case.chance(0.5):
            pod["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "250m", "memory": "256Mi"}}
        side = case.pick("requests", "requests", "limits")
        pod["spec"]["resources"] = {side: {resource: quantity(case, resource, case.pick(2, 3, 4))}}
        if case.chance(0.3):
            pod["spec"]["runtimeClassName"] = case.pick(*OVERHEADS)
    for node in case.destinations:
        node["status"]["allocatable"][resource] = quantity(case, resource, case.dice.randint(2, 8))


def resize(case):
    def cpu():
        return {"cpu": f"{case.pick(1, 2, 3, 4) * 250}m"}

    if not {"requests", "whole-pod requests"} & set(case.themes):
        case.probe["spec"]["containers"][0]["resources"] = {"requests": cpu()}
    for node in case.destinations:
        node["status"]["allocatable"]["cpu"] = f"{case.dice.randint(4, 8) * 250}m"
        pod = case.add_resident(node)
        status = pod.setdefault("status", {"phase": "Running"})
        if case.chance(0.3):
            pod["spec"]["initContainers"] = [{"name": "side", "image": "app", "restartPolicy": "Always"}]
        for key, status_key in (("containers", "containerStatuses"), ("initContainers", "initContainerStatuses")):
            for spec in pod["spec"].get(key, []):
                spec["resources"] = {"requests": cpu()}
                actual = {"resources": {"requests": cpu()}} if case.chance(0.8) else {}
                actual |= {"allocatedResources": cpu()} if case.chance(0.7) else {}
                status[status_key] = [{"name": spec["name"], "image": "app", **actual}]
        if reason := case.pick("Infeasible", "Infeasible", "Deferred", ""):
            status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": reason}]


def pod_count(case):
    for node in case.destinations:
        node["status"]["allocatable"]["pods"] = str(case.pick(1, 2, 2, 3))
        for _ in range(case.pick(0, 1, 1, 2)):
            case.add_resident(node, case.pick(*NAMESPACES))


def node_requirement(case):
    operator = case.pick("In", "In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
    if operator in ("Gt", "Lt"):
        return {"key": "size", "operator": operator, "values": [case.pick("2", "8", "08", "10")]}
    key, values = case.pick(("disk", ["ssd", "hdd", ""]), (case.zone_key, ["a", "b", "c"]))
    return {"key": key, "operator": operator} | ({"values": case.some(values)} if operator.endswith("In") else {})


def node_term(case):
    term = {"matchExpressions": [node_requirement(case) for _ in range(case.pick(0, 1, 1, 1, 1, 2))]}
    if case.chance(0.2):
        name = case.pick(*case.nodes)["metadata"]["name"]
        term["matchFields"] = [{"key": "metadata.name", "operator": case.pick("In", "NotIn"), "values": [name]}]
    return term


def node_affinity(case):
    for node in case.nodes:
        for key, values in (("disk", ["ssd", "ssd", "hdd", ""]), ("size", ["2", "4", "8", "016", "big", "1_0"])):
            if case.chance(0.8):
                node["metadata"]["labels"][key] = case.pick(*values)
    if case.chance(0.35):
        case.probe["spec"]["nodeSelector"] = {"disk": case.pick("ssd", "ssd", "")}
    rules = {}
    if case.chance(0.8):
        rules[REQUIRED] = {"nodeSelectorTerms": [node_term(case) for _ in range(case.pick(1, 2))]}
    if case.chance(0.2):
        preference = {"matchExpressions": [node_requirement(case)]}
        rules["preferredDuringSchedulingIgnoredDuringExecution"] = [{"weight": 100, "preference": preference}]
    case.probe["spec"].setdefault("affinity", {})["nodeAffinity"] = rules


def taints(case):
    effects = ("NoSchedule", "NoSchedule", "NoExecute", "PreferNoSchedule")
    for node in case.nodes:
        node["spec"]["taints"] += [
            {"key": key, "value": case.pick("x", "x", "y", ""), "effect": case.pick(*effects)}
            for key in case.some(["spot", "team"], 0, 2)
        ]
    for _ in range(case.pick(0, 1, 2, 3)):
        toleration = case.pick(
            *[{"key": case.pick("spot", "team"), "operator": "Exists"}] * 4,
            *[{"key": case.pick("spot", "team"), "operator": "Equal", "value": case.pick("x", "y")}] * 3,
            {"key": case.pick("spot", "team"), "value": case.pick("x", "")},
            {"operator": "Exists"},
        )
        case.probe["spec"].setdefault("tolerations", []).append(toleration | {"effect": case.pick("", "", *effects)})


def node_state(case):
    for node in case.destinations:
        state = case.pick("cordoned", "just cordoned", "not-ready", "unreachable", "", "", "")
        if state.endswith("cordoned"):
            node["spec"]["unschedulable"] = True
            node["spec"]["taints"] += [CORDON] if state == "cordoned" else []
        elif state:
            node["status"]["conditions"][0]["status"] = "False" if state == "not-ready" else "Unknown"
            node["spec"]["taints"].append({"key": f"node.kubernetes.io/{state}", "effect": "NoSchedule"})
    if case.chance(0.15):
        case.probe["spec"].setdefault("tolerations", []).append(CORDON | {"operator": "Exists"})


def host_ports(case):
    for pod in [case.probe, *(case.add_resident(node, case.pick(*NAMESPACES)) for node in case.destinations)]:
        number = case.pick(80, 80, 80, 443)
        port = {"containerPort": number, "protocol": case.pick("TCP", "TCP", "TCP", "UDP")}
        spec = pod["spec"]
        if case.chance(0.15):
            spec["hostNetwork"] = True
        elif case.chance(0.9):
            port |= {"hostPort": number, "hostIP": case.pick("", "", "0.0.0.0", "10.0.0.1", "10.0.0.2", "::")}
        if case.chance(0.25):
            policy = {"restartPolicy": "Always"} if case.chance(0.6) else {}
            spec.setdefault("initContainers", []).append({"name": "port", "image": "app", "ports": [port], **policy})
        else:
            spec["containers"].append({"name": "port", "image": "app", "ports": [port]})


def pod_selection(case):
    """The fields that affinity terms and spread constraints share."""
    app = case.pick("web", "web", "db")
    expression = case.pick(
        {"operator": "In", "values": ["web", "db"]},
        {"operator": "NotIn", "values": [app]},
        {"operator": "Exists"},
        {"key": "canary", "operator": "DoesNotExist"},
    )
    selector = case.pick(
        *[{"matchLabels": {"app": app}}] * 6, *[{"matchExpressions": [{"key": "app"} | expression]}] * 3, {}, None
    )
    if selector is None:
        return {}
    return {"labelSelector": selector} | ({"matchLabelKeys": ["rev"]} if case.chance(0.2) else {})


def pod_term(case):
    term = pod_selection(case) | {"topologyKey": case.pick(case.host_key, case.zone_key, case.rack_key)}
    if "matchLabelKeys" in term and case.chance(0.5):
        term["mismatchLabelKeys"] = term.pop("matchLabelKeys")
    if case.chance(0.25):
        term["namespaces"] = case.some(NAMESPACES)
    if case.chance(0.3):
        term["namespaceSelector"] = case.pick(
            {},
            {"matchLabels": {"tier": "front"}},
            {"matchLabels": {"kubernetes.io/metadata.name": "blog"}},
            {"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]},
        )
    return term


def relate(case, pod, kind):
    terms = [pod_term(case) for _ in range(case.pick(1, 1, 1, 2))]
    rules = {REQUIRED: terms}
    if case.chance(0.1):
        rules = {"preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": terms[0]}]}
    pod["spec"].setdefault("affinity", {})[kind] = rules


def neighbours(case, least, most):
    count = case.dice.randint(least, most)
    return [case.add_resident(namespace=case.pick("shop", "shop", *NAMESPACES)) for _ in range(count)]


def pod_affinity(case):
    neighbours(case, 0, 4)
    relate(case, case.probe, "podAffinity")


def pod_anti_affinity(case):
    neighbours(case, 1, 3)
    relate(case, case.probe, "podAntiAffinity")


def others_affinity(case):
    for pod in neighbours(case, 1, 3):
        relate(case, pod, "podAntiAffinity" if case.chance(0.85) else "podAffinity")


def spread(case):
    neighbours(case, 1, 6)
    constraints = []
    for key in case.some([case.host_key, case.zone_key, case.rack_key]):
        hard = case.chance(0.9)
        constraint = pod_selection(case) | {
            "topologyKey": key,
            "maxSkew": case.pick(1, 1, 1, 2),
            "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway",
        }
        if hard and case.chance(0.3):
            constraint["minDomains"] = case.pick(2, 3, 4)
        for policy in ("nodeAffinityPolicy", "nodeTaintsPolicy"):
            if case.chance(0.6):
                constraint[policy] = case.pick("Honor", "Ignore")
        constraints.append(constraint)
    case.probe["spec"]["topologySpreadConstraints"] = constraints


def spread_over_some_nodes(case):
    """Spread's two policies only matter beside a node affinity or taints."""
    if "spread" not in case.themes:
        spread(case)
    for name in case.some(["node affinity", "taints"]):
        if name not in case.themes:
            THEMES[name](case)


THEMES = {
    "requests": requests,
    "whole-pod requests": whole_pod_requests,
    "resize": resize,
    "pod count": pod_count,
    "node affinity": node_affinity,
    "taints": taints,
    "node state": node_state,
    "host ports": host_ports,
    "pod affinity": pod_affinity,
    "pod anti-affinity": pod_anti_affinity,
    "others' anti-affinity": others_affinity,
    "spread": spread,
    "spread policies": spread_over_some_nodes,
    "bound volumes": storage.bound_volumes,
    "attach limits": storage.attach_limits,
    "exclusive volumes": storage.exclusive_volumes,
    "unbound claims": storage.unbound_claims,
}
# These have so many corners that they get cases of their own, with at most one other theme.
FOCUSES = {"resource claims": devices.resource_claims, "ephemeral volumes": ephemeral.ephemeral_volumes}
FOCUS_BY_LAST_DIGIT = dict.fromkeys((0, 1, 2, 3), "resource claims") | {4: "ephemeral volumes"}
SEVERAL = "several pods"
ALL_THEMES = (*THEMES, *FOCUSES, SEVERAL)
