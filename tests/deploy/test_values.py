"""Every value of Cluster Autoscaler's chart (9.59.0) is honoured, noted as having no effect, or refused by name."""

import json
import re
from functools import reduce
from pathlib import Path

import pytest
import yaml

from ebbtide.errors import EbbtideError

CHART = Path(__file__).parents[2] / "deploy/helm/ebbtide"
MARK, MAP = "marked", {"marked": "marked"}
TAGS = ["k8s.io/cluster-autoscaler/enabled", "k8s.io/cluster-autoscaler/{{ .Values.autoDiscovery.clusterName }}"]
GROUP = [{"name": MARK, "minSize": 1, "maxSize": 2}]
SPREAD = [{"maxSkew": 1, "topologyKey": MARK, "whenUnsatisfiable": "DoNotSchedule", "labelSelector": {}}]
RELABEL = [{"targetLabel": MARK}]

# Key: its default there, another value, and then the text that the manifests must gain.
HONOURED = {
    "additionalLabels": ({}, MAP, MARK),
    "affinity": ({}, {"nodeAffinity": MAP}, MARK),
    "autoDiscovery.clusterName": (None, MARK, MARK),
    "autoDiscovery.labels": ([], [MAP], MARK),
    "autoDiscovery.namespace": (None, MARK, MARK),
    "autoDiscovery.tags": (TAGS, [MARK], MARK),
    "autoscalingGroups": ([], GROUP, "--nodes=1:2:marked"),
    "autoscalingGroupsnamePrefix": ([], GROUP, "namePrefix=marked"),
    "awsRegion": ("", MARK, MARK),
    "azureClientID": ("", MARK, MARK),
    "azureEnableForceDelete": (False, True, "AZURE_ENABLE_FORCE_DELETE"),
    "azureResourceGroup": ("", MARK, MARK),
    "azureSubscriptionID": ("", MARK, MARK),
    "azureTenantID": ("", MARK, MARK),
    "azureUseManagedIdentityExtension": (False, True, "ARM_USE_MANAGED_IDENTITY_EXTENSION"),
    "azureUseWorkloadIdentityExtension": (False, True, "ARM_USE_WORKLOAD_IDENTITY_EXTENSION"),
    "azureUserAssignedIdentityID": ("", MARK, MARK),
    "azureVMType": ("vmss", MARK, MARK),
    "cloudConfigPath": ("", MARK, "--cloud-config=marked"),
    "cloudProvider": ("aws", "gce", "--cloud-provider=gce"),
    "containerSecurityContext": ({}, {"runAsGroup": 4321}, "runAsGroup: 4321"),
    "customArgs": ([], ["--marked"], "--marked"),
    "deployment.annotations": ({}, MAP, MARK),
    "dnsConfig": ({}, {"searches": [MARK]}, MARK),
    "dnsPolicy": ("ClusterFirst", "Default", "dnsPolicy: Default"),
    "envFromConfigMap": ("", MARK, MARK),
    "envFromSecret": ("", MARK, MARK),
    "expanderPriorities": ({}, f"10: [{MARK}]", MARK),
    "extraArgs": ({"logtostderr": True, "stderrthreshold": "info", "v": 4}, MAP, "--marked=marked"),
    "extraEnv": ({}, MAP, MARK),
    "extraEnvSecrets": ({}, {"A": {"name": MARK, "key": "a"}}, MARK),
    "extraObjects": ([], [{"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "{{ `mar` }}ked"}}], MARK),
    "extraVolumeMounts": ([], [{"name": "a", "mountPath": MARK}], MARK),
    "extraVolumes": ([], [{"name": MARK}], MARK),
    "fullnameOverride": ("", MARK, "marked-loop"),
    "hostNetwork": (False, True, "hostNetwork: true"),
    "image.pullPolicy": ("IfNotPresent", "Always", "imagePullPolicy: Always"),
    "image.pullSecrets": ([], [MARK], MARK),
    "image.repository": ("registry.example/autoscaling/cluster-autoscaler", MARK, "image: marked:"),
    "image.tag": ("v1.35.0", MARK, ":marked"),
    "initContainers": ([], [{"name": MARK}], MARK),
    "nameOverride": ("", MARK, "ebbtide-marked-loop"),
    "nodeSelector": ({}, MAP, MARK),
    "podAnnotations": ({}, MAP, MARK),
    "podDisruptionBudget.annotations": ({}, MAP, MARK),
    "podDisruptionBudget.maxUnavailable": (1, "50%", "maxUnavailable: 50%"),
    "podDisruptionBudget.minAvailable": (None, 1, "minAvailable: 1"),
    "podLabels": ({}, MAP, MARK),
    "priorityClassName": ("system-cluster-critical", MARK, MARK),
    "priorityConfigMapAnnotations": ({}, MAP, MARK),
    "prometheusRule.additionalLabels": ({}, MAP, MARK),
    "prometheusRule.enabled": (False, True, "kind: PrometheusRule"),
    "prometheusRule.interval": (None, "77s", "interval: 77s"),
    "prometheusRule.namespace": ("monitoring", MARK, MARK),
    "prometheusRule.rules": ([], [{"alert": "{{ .Release.Name }}-marked"}], "ebbtide-marked"),
    "rbac.additionalRules": ([], [{"verbs": [MARK]}], MARK),
    "rbac.annotations": ({}, {"a": "{{ .Release.Name }}-marked"}, "ebbtide-marked"),
    "rbac.create": (True, False, None),
    "rbac.serviceAccount.annotations": ({}, {"a": "{{ .Release.Name }}-marked"}, "ebbtide-marked"),
    "rbac.serviceAccount.automountServiceAccountToken": (True, False, "\nautomountServiceAccountToken: false"),
    "rbac.serviceAccount.create": (True, False, "serviceAccountName: default"),
    "rbac.serviceAccount.name": ("", MARK, "serviceAccountName: marked"),
    "resources": ({}, {"limits": {"memory": "4321Mi"}}, "4321Mi"),
    "revisionHistoryLimit": (10, 0, "revisionHistoryLimit: 0"),
    "secretKeyRefNameOverride": ("", MARK, MARK),
    "securityContext": ({}, {"runAsUser": 4321}, "runAsUser: 4321"),
    "service.annotations": ({}, MAP, MARK),
    "service.create": (True, False, None),
    "service.labels": ({}, MAP, MARK),
    "service.loadBalancerSourceRanges": ([], [MARK], MARK),
    "service.portName": ("http", MARK, MARK),
    "service.servicePort": (8085, 4321, "port: 4321"),
    "service.type": ("ClusterIP", "NodePort", "type: NodePort"),
    "serviceMonitor.annotations": ({}, MAP, MARK),
    "serviceMonitor.enabled": (False, True, "kind: ServiceMonitor"),
    "serviceMonitor.interval": ("10s", "77s", "interval: 77s"),
    "serviceMonitor.metricRelabelings": ({}, RELABEL, MARK),
    "serviceMonitor.namespace": ("monitoring", MARK, MARK),
    "serviceMonitor.path": ("/metrics", MARK, MARK),
    "serviceMonitor.relabelings": ({}, RELABEL, MARK),
    "serviceMonitor.selector": ({"release": "prometheus-operator"}, MAP, MARK),
    "tolerations": ([], [{"key": MARK}], MARK),
    "topologySpreadConstraints": ([], SPREAD, MARK),
    "updateStrategy": ({}, {"rollingUpdate": {"maxSurge": "7"}}, "maxSurge: 7"),
    "vpa.containerPolicy": ({}, {"mode": MARK}, MARK),
    "vpa.enabled": (False, True, "kind: VerticalPodAutoscaler"),
    "vpa.recommender": ("default", MARK, MARK),
    "vpa.updateMode": ("Auto", "Off", "updateMode: 'Off'"),
}
# What else must be set for a key, or the keys under it, to matter.
NEEDS = {
    "autoDiscovery.labels": {"cloudProvider": "clusterapi"},
    "autoDiscovery.namespace": {"cloudProvider": "clusterapi"},
    "autoDiscovery.tags": {"autoDiscovery.clusterName": "prod"},
    "autoscalingGroupsnamePrefix": {"cloudProvider": "gce"},
    "priorityConfigMapAnnotations": {"expanderPriorities": {"1": ["a"]}},
    **{section: {f"{section}.enabled": True} for section in ("prometheusRule", "serviceMonitor", "vpa")},
}
# Key: its default there, and another value.
NOTED = {
    "autoDiscovery.roles": (["worker"], [MARK]),
    "azureEnableVMSSEtag": (False, True),
    "civoApiKey": ("", MARK),
    "civoApiUrl": ("https://api.civo.com", MARK),
    "civoClusterID": ("", MARK),
    "civoRegion": ("", MARK),
    "clusterAPICloudConfigPath": ("/etc/kubernetes/mgmt-kubeconfig", MARK),
    "clusterAPIConfigMapsNamespace": ("", MARK),
    "clusterAPIWorkloadKubeconfigPath": ("/etc/kubernetes/value", MARK),
    "deployment.selector": ({}, MAP),
    "kubeTargetVersionOverride": ("", MARK),
    "kwokConfigMapName": ("kwok-provider-config", MARK),
    "magnumCABundlePath": ("/etc/kubernetes/ca-bundle.crt", MARK),
    "magnumClusterName": ("", MARK),
    "podDisruptionBudget.selector": ({}, MAP),
    "rbac.pspEnabled": (False, True),
    "replicaCount": (1, 2),
    "service.clusterIP": ("", MARK),
    "service.externalIPs": ([], [MARK]),
    "service.loadBalancerIP": ("", MARK),
    "service.selector": ({}, MAP),
}
REFUSED = {
    "awsAccessKeyID": ("", MARK),
    "awsSecretAccessKey": ("", MARK),
    "azureClientSecret": ("", MARK),
    "clusterAPIKubeconfigSecret": ("", MARK),
    "clusterAPIMode": ("incluster-incluster", "single-kubeconfig"),
    "extraEnvConfigMaps": ({}, {"A": {"name": MARK, "key": "a"}}),
    "extraVolumeSecrets": ({}, {"a": {"mountPath": MARK}}),
    "rbac.clusterScoped": (True, False),
}
DEFAULTS = {key: row[0] for key, row in (HONOURED | NOTED | REFUSED).items()}
PASSWORDS = {"database.bundled.password": "a", "redis.bundled.password": "b"}


def nested(flat):
    values = {}
    for key, value in flat.items():
        *sections, last = key.split(".")
        reduce(lambda inner, section: inner.setdefault(section, {}), sections, values)[last] = value
    return values


def changed(table):
    return {key: row[1] for key, row in table.items()}


@pytest.mark.parametrize("key", HONOURED)
def test_an_honoured_value_shows_in_the_manifests(release, key):
    _, value, mark = HONOURED[key]
    needs = {} if key.endswith(".enabled") else NEEDS.get(key) or NEEDS.get(key.partition(".")[0], {})
    before, after = (release(**nested(PASSWORDS | needs | more)) for more in ({}, {key: value}))
    if mark:
        assert mark not in yaml.dump(before.objects, Dumper=yaml.CSafeDumper)
        assert mark in yaml.dump_all(after.objects, Dumper=yaml.CSafeDumper)
    else:
        assert len(after.objects) < len(before.objects)
    assert after.without_effect() == set()


def test_a_value_without_effect_is_noted_and_changes_nothing_else(release):
    rendered = release(**nested(PASSWORDS | changed(NOTED)))
    assert rendered.without_effect() == NOTED.keys()
    del rendered.named("Deployment", "ebbtide-loop")["metadata"]["annotations"]
    assert rendered.objects == release(**nested(PASSWORDS)).objects


def test_all_refused_values_are_named_at_once_and_none_is_shown(release):
    with pytest.raises(EbbtideError) as refusal:
        release(**nested(changed(REFUSED)))
    assert set(re.findall(r"^  (\S+): ", str(refusal.value), re.MULTILINE)) == REFUSED.keys()
    assert MARK not in str(refusal.value)


def test_roles_that_the_chart_does_not_write_are_not_refused_for_their_scope(release):
    assert release(rbac={"create": False, "clusterScoped": False}).without_effect() == {"rbac.clusterScoped"}


def test_a_budget_of_zero_available_is_honoured(release):
    [budget] = release(podDisruptionBudget={"minAvailable": 0}).of("PodDisruptionBudget")
    assert budget["spec"]["minAvailable"] == 0 and "maxUnavailable" not in budget["spec"]


def test_cluster_autoscalers_defaults_give_the_same_ebbtide_but_for_its_flags_and_priority(release):
    theirs, ours = release(**nested(DEFAULTS)), release()
    assert theirs.without_effect() == {"image.repository", "image.tag"}
    assert theirs.settings().v == 4
    assert theirs.pods.keys() == ours.pods.keys()
    for component in ours.pods:
        differing = {
            key for key, value in ours.container(component).items() if theirs.container(component)[key] != value
        }
        assert differing <= {"args", "env"}
    assert theirs.of("PodDisruptionBudget") == ours.of("PodDisruptionBudget")


def test_a_null_passes_for_any_value_as_helm_get_values_prints_it(release):
    nulls = dict.fromkeys(DEFAULTS.keys() - {"cloudProvider"})
    sections = dict.fromkeys({key.partition(".")[0] for key in nulls} - {"image", "rbac"})
    for values in (nested(nulls), sections):
        rendered = release(**values, **{"USER-SUPPLIED VALUES": None})
        assert rendered.without_effect() == set()
        assert rendered.container("loop")["image"].startswith("ebbtide:")
        assert rendered.container("loop")["securityContext"]["readOnlyRootFilesystem"]
        assert rendered.named("Service", "ebbtide-loop")["spec"]["ports"][0]["port"] == 8085


def test_an_empty_map_and_an_empty_list_pass_for_each_other(release):
    swapped = {key: {} if value == [] else [] for key, value in DEFAULTS.items() if value in ([], {})}
    assert release(**nested(PASSWORDS | swapped)).pods == release(**nested(PASSWORDS)).pods


def test_numbers_and_booleans_may_be_text(release):
    values = PASSWORDS | {key: value for key, value in DEFAULTS.items() if isinstance(value, int)}
    values |= {"workers.replicas": 3, "workers.concurrency": 8, "flower.enabled": False, "rbac.surge": False}
    values |= {"securityContext.runAsUser": 4321, "containerSecurityContext.readOnlyRootFilesystem": False}
    # These go into variables, where "false" and nothing mean the same.
    values = {key: value for key, value in values.items() if not key.startswith("azure")}
    as_text = {key: value if isinstance(value, str) else json.dumps(value) for key, value in values.items()}
    given, spelt = release(**nested(values)), release(**nested(as_text))
    assert [each for each in spelt.objects if each["kind"] != "Job"] == [
        each for each in given.objects if each["kind"] != "Job"
    ]


def test_a_misspelt_key_is_refused_in_every_section(release):
    def sections(values, path):
        for key, value in values.items():
            if isinstance(value, dict) and value and key not in ("requests", "limits"):
                yield [*path, key]
                yield from sections(value, [*path, key])

    paths = [*sections(yaml.safe_load((CHART / "values.yaml").read_text()), []), ["podDisruptionBudget"]]
    typos = {".".join([*path, f"typo{index}x"]): 1 for index, path in enumerate(paths)}
    with pytest.raises(EbbtideError) as refusal:
        release(**nested(typos | {"workers.replicass": 3}))
    assert "replicass" in str(refusal.value)
    assert [typo for typo in typos if typo.rpartition(".")[2] not in str(refusal.value)] == []


def test_an_unknown_top_level_key_is_noted(release):
    assert release(worker={"replicas": 3}, **{"global": {"a": 1}}).without_effect() == {"worker"}


def test_the_templates_know_the_same_keys_as_the_schema():
    schema = json.loads((CHART / "values.schema.json").read_text())
    assert set(yaml.safe_load((CHART / "other-values.yaml").read_text())["known"]) == schema["properties"].keys()
    assert yaml.safe_load((CHART / "values.yaml").read_text()).keys() <= schema["properties"].keys()
