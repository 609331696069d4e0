import copy
import json

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from ebbtide.cluster.selectors import matches
from ebbtide.descheduler.policy_file import parse_policy, read_policy
from ebbtide.errors import EbbtideError
from ebbtide.planner.rebalance.policy import Evictor, Policy, Profile, Protection

TYPED = """\
# Spreads the web pool.
apiVersion: "descheduler/v1alpha2"
kind: "DeschedulerPolicy"
maxNoOfPodsToEvictPerNode: 3
maxNoOfPodsToEvictPerNamespace: 4
maxNoOfPodsToEvictTotal: 5
gracePeriodSeconds: 60
profiles:
  - name: spread
    pluginConfig:
    - name: "DefaultEvictor"
      args:
        podProtections:
          defaultDisabled:
            #- "PodsWithLocalStorage"
          config: {}
        nodeFit: true
        minReplicas: 2
        minPodAge: 1h30m
    - name: "LowNodeUtilization"
      args:
        thresholds: {"cpu": 20, "nvidia.com/gpu": 12.5}
        targetThresholds: {"cpu": 50, "nvidia.com/gpu": 75}
        numberOfNodes: 1
        evictableNamespaces: {exclude: [kube-system]}
        evictionLimits: {node: 2}
    plugins:
      preEvictionFilter:
        enabled: [DefaultEvictor]
      deschedule:
        disabled: [PodLifeTime]
      balance:
        enabled:
          - "LowNodeUtilization"
"""
MEANT = Policy(
    profiles=(
        Profile(
            "spread",
            thresholds={"cpu": 20, "nvidia.com/gpu": 12.5},
            targets={"cpu": 50, "nvidia.com/gpu": 75},
            number_of_nodes=1,
            excluded_namespaces=frozenset({"kube-system"}),
            per_node=2,
            evictor=Evictor(min_replicas=2, min_pod_age=5400),
        ),
    ),
    per_node=3,
    per_namespace=4,
    total=5,
    grace_seconds=60,
)
WRAPPED = yaml.safe_dump({"apiVersion": "v1", "kind": "ConfigMap", "data": {"policy.yaml": TYPED, "note": "hello"}})
EVICTOR, STRATEGY = "profiles[0].pluginConfig[0].args", "profiles[0].pluginConfig[1].args"


def changed(place, value):
    document = inner = yaml.safe_load(TYPED)
    *steps, last = (
        int(step) if step.isdigit() else step for step in place.replace("[", ".").replace("]", "").split(".")
    )
    for step in steps:
        inner = inner[step] if isinstance(step, int) else inner.setdefault(step, {})
    inner[last] = value
    return document


@pytest.mark.parametrize(
    "data",
    [
        TYPED.encode(),
        TYPED.replace("\n", "\r\n").encode("utf-8-sig"),
        TYPED.encode("utf-16"),
        f"---\n{TYPED}---\n".encode(),
        json.dumps(yaml.safe_load(TYPED)).encode(),
        WRAPPED.encode(),
    ],
    ids=["plain", "notepad", "powershell", "separators", "json", "config-map"],
)
def test_a_policy_reads_the_same_however_it_was_saved(tmp_path, data):
    (tmp_path / "policy.yaml").write_bytes(data)

    assert read_policy(tmp_path / "policy.yaml") == MEANT


@pytest.mark.parametrize(
    ("place", "value", "complaint"),
    [
        ("apiVersion", "descheduler/v1alpha1", "expected descheduler/v1alpha2"),
        ("kind", "Deployment", "expected DeschedulerPolicy"),
        ("metricsProviders", [{"source": "Prometheus"}], "not supported"),
        ("metricsCollector.enabled", True, "not supported"),
        ("evictionFailureEventNotification", True, "not supported"),
        ("maxNoOfPodsToEvictPerNod", 1, "not supported"),
        ("maxNoOfPodsToEvictTotal", -1, ">= 0"),
        ("nodeSelector", "pool=web,,", "not a label requirement"),
        ("nodeSelector", "cores>many", "not a label requirement"),
        ("nodeSelector", {"pool": "web"}, "Expected `str`"),
        ("profiles", [], "nothing would be done"),
        ("profiles[0].plugins.balance.enabled[0]", "RemoveDuplicates", "'RemoveDuplicates' is not supported"),
        ("profiles[0].plugins.preEvictionFilter.enabled[0]", "LowNodeUtilization", "belongs under balance"),
        ("profiles[0].pluginConfig[0]", {"name": "PodLifeTime"}, "'PodLifeTime' is not supported"),
        ("profiles[0].pluginConfig[1]", {"name": "DefaultEvictor"}, "configured twice"),
        ("profiles[0].pluginConfig", None, "needs an entry with its thresholds"),
        (f"{STRATEGY}.metricsUtilization", {"source": "KubernetesMetrics"}, "not supported"),
        (f"{STRATEGY}.evictableNamespaces.include", ["shop"], "only exclude"),
        (f"{STRATEGY}.evictionLimits.total", 3, "not supported"),
        (f"{STRATEGY}.thresholds", {}, "at least one resource"),
        (f"{STRATEGY}.thresholds.CPU", 20, "no node has such a resource; expected cpu"),
        (f"{STRATEGY}.thresholds.gpu", 20, "no node has such a resource"),
        (f"{STRATEGY}.targetThresholds.cpus", 50, "no node has such a resource"),
        (f"{STRATEGY}.targetThresholds.hugepages-2mi", 50, "no node has such a resource"),
        (f"{STRATEGY}.thresholds.cpu", 51, "above its value in targetThresholds"),
        (f"{STRATEGY}.thresholds.cpu", "20%", "'20%' can't be read"),
        (f"{STRATEGY}.thresholds.cpu", float("nan"), "can't be read"),
        (f"{STRATEGY}.targetThresholds.cpu", 101, "<= 100"),
        (STRATEGY, {"thresholds": {"cpu": 1}, "targetThresholds": {"pods": 2}}, "'cpu' must be in both"),
        (f"{EVICTOR}.priorityThreshold", {"name": "high", "value": 0}, "not both"),
        (f"{EVICTOR}.priorityThreshold.value", 2_000_000_001, "<= 2000000000"),
        (f"{EVICTOR}.minPodAge", "5", "a duration with a unit"),
        (f"{EVICTOR}.noEvictionPolicy", "Always", "'Always'"),
        (f"{EVICTOR}.podProtections.extraEnabled", ["DaemonSetPods"], "is not one of PodsWithPVC"),
        (f"{EVICTOR}.podProtections.extraEnabled", ["PodsWithPVC"] * 2, "listed twice"),
        (EVICTOR, {"ignorePvcPods": True, "podProtections": {"extraEnabled": ["PodsWithPVC"]}}, "used together"),
        (f"{EVICTOR}.labelSelector.app", "web", "not supported"),
        (f"{EVICTOR}.labelSelector.matchExpressions", [{"key": "a", "operator": "In"}], "In needs values"),
    ],
)
def test_what_cannot_be_honoured_is_refused_with_its_place(tmp_path, place, value, complaint):
    path = tmp_path / "policy.yaml"
    path.write_text(yaml.safe_dump(changed(place, value)))

    with pytest.raises(EbbtideError) as refusal:
        read_policy(path)

    assert str(refusal.value).startswith(f"{path}: {place}")
    assert complaint in str(refusal.value)


def test_every_unsupported_plugin_is_named_at_once_before_any_other_fault(tmp_path):
    document = changed("profiles[0].plugins.balance.enabled", ["RemoveDuplicates", "LowNodeUtilization", "HighUse"])
    document["metricsCollector"] = {"enabled": True}
    second = {
        "pluginConfig": [{"name": "PodLifeTime"}, {"name": "RemoveFailedPods"}, {"name": "RemoveDuplicates"}],
        "plugins": {"deschedule": {"enabled": ["PodLifeTime"], "disabled": ["Off"]}, "sort": {"enabled": ["ByAge"]}},
    }
    document["profiles"].append(second)
    (path := tmp_path / "policy.yaml").write_text(yaml.safe_dump(document))

    with pytest.raises(EbbtideError) as refusal:
        read_policy(path)

    assert str(refusal.value) == (
        f"{path}: profiles[0].plugins.balance.enabled[0]: the plugin 'RemoveDuplicates' is not supported, "
        "nor is 'HighUse' (profiles[0].plugins.balance.enabled[2]), "
        "nor is 'PodLifeTime' (profiles[1].plugins.deschedule.enabled[0]), "
        "nor is 'ByAge' (profiles[1].plugins.sort.enabled[0]), "
        "nor is 'RemoveFailedPods' (profiles[1].pluginConfig[1]); ebbtide has LowNodeUtilization and DefaultEvictor"
    )


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("# nothing\n", "is empty"),
        ("just words", "expected a mapping"),
        ("kind: ConfigMap\ndata: {a: b}", "expected one entry that holds a DeschedulerPolicy, found 0"),
        (WRAPPED.replace("nodeFit", "nodeFat"), f"data['policy.yaml']: {EVICTOR}.nodeFat"),
    ],
)
def test_a_file_that_holds_no_sound_policy_is_named(tmp_path, text, complaint):
    (tmp_path / "policy.yaml").write_text(text)

    with pytest.raises(EbbtideError, match=r"policy\.yaml") as refusal:
        read_policy(tmp_path / "policy.yaml")

    assert complaint in str(refusal.value)


@pytest.mark.parametrize(
    "resource",
    ["memory", "pods", "ephemeral-storage", "hugepages-2Mi", "attachable-volumes-aws-ebs", "nvidia.com/mig-1g.5gb"],
)
def test_any_resource_that_a_node_can_offer_takes_a_threshold(resource):
    arguments = {"thresholds": {resource: 10}, "targetThresholds": {resource: 30}}

    assert parse_policy(changed(STRATEGY, arguments)).profiles[0].targets == {resource: 30}


def test_deviations_need_not_be_in_order():
    arguments = {"useDeviationThresholds": True, "thresholds": {"cpu": 30}, "targetThresholds": {"cpu": 10}}

    assert parse_policy(changed(STRATEGY, arguments)).profiles[0].deviation


def test_the_old_switches_and_the_new_lists_mean_the_same():
    old = {"evictLocalStoragePods": True, "ignorePvcPods": True, "evictDaemonSetPods": False}
    new = {"podProtections": {"defaultDisabled": ["PodsWithLocalStorage"], "extraEnabled": ["PodsWithPVC"]}}
    meant = {Protection.DAEMON_SET, Protection.CRITICAL, Protection.FAILED_BARE, Protection.PVCS}

    for arguments in (old, new):
        assert parse_policy(changed(EVICTOR, arguments)).profiles[0].evictor.protections == meant


@pytest.mark.parametrize(
    ("text", "selected"),
    [
        ("", True),
        ("pool=web", True),
        ("pool == web, cores>4", True),
        ("pool!=web", False),
        ("pool in (db, web),example.com/spot", True),
        ("pool notin (db,web)", False),
        ("!example.com/spot", False),
        ("example.com/spot=", True),
        ("cores<8", False),
    ],
)
def test_a_node_selector_is_read_as_kubectl_reads_it(text, selected):
    labels = {"pool": "web", "cores": "8", "example.com/spot": ""}

    assert matches(parse_policy(changed("nodeSelector", text)).nodes, labels) is selected


def places(value, place=""):
    inner = value.items() if isinstance(value, dict) else enumerate(value) if isinstance(value, list) else ()
    for step, item in inner:
        if "." not in str(step):
            here = f"{place}.{step}".lstrip(".")
            yield here
            yield from places(item, here)


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.text(max_size=5), inner, max_size=2),
    max_leaves=3,
)


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.sampled_from(list(places(yaml.safe_load(TYPED)))), VALUES)
def test_any_value_in_any_place_is_read_or_refused_in_one_line(place, value):
    try:
        assert parse_policy(changed(place, copy.deepcopy(value))).profiles
    except EbbtideError as error:
        assert "\n" not in str(error)
