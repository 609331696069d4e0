"""Cluster Autoscaler has one pod, and ebbtide several: which of them each value reaches."""

import pytest

from ebbtide.errors import EbbtideError

FLOWER = {"enabled": True, "loginSecret": "login"}
PROCESSES = {"loop", "worker", "beat", "migration", "flower"}


def having(rendered, field):
    return {component for component, pod in rendered.pods.items() if pod["spec"].get(field)}


def variables(rendered):
    return {each["name"]: each.get("value") or each["valueFrom"] for each in rendered.container("worker")["env"]}


def test_resources_replace_the_loops_default_but_not_a_given_one(release):
    theirs, plain = {"limits": {"memory": "300Mi"}}, release()
    rendered = release(resources=theirs)
    assert rendered.container("loop")["resources"] == theirs
    for other in plain.pods.keys() - {"loop"}:
        assert rendered.container(other)["resources"] == plain.container(other)["resources"]

    both = release(resources=theirs, loop={"resources": {"limits": {"memory": "4Gi"}}})
    assert both.container("loop")["resources"]["limits"] == {"memory": "4Gi"}
    assert both.without_effect() == {"resources"}


def test_security_contexts_are_merged_over_ours_and_spare_the_bundled_servers(release):
    plain = release(flower=FLOWER)
    rendered = release(
        flower=FLOWER,
        securityContext={"runAsUser": 65534, "fsGroup": None},
        containerSecurityContext={"readOnlyRootFilesystem": False, "capabilities": {"add": ["NET_BIND_SERVICE"]}},
    )
    for component in PROCESSES:
        own = plain.pods[component]["spec"]["securityContext"]
        del own["fsGroup"]
        assert rendered.pods[component]["spec"]["securityContext"] == own | {"runAsUser": 65534}
        assert rendered.container(component)["securityContext"] == {
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": False,
            "capabilities": {"add": ["NET_BIND_SERVICE"], "drop": ["ALL"]},
        }
    assert [rendered.pods[name] for name in ("database", "redis")] == [plain.pods["database"], plain.pods["redis"]]


def test_asking_for_root_lifts_the_defaults_that_would_forbid_it(release):
    root = {"runAsUser": 0}
    rendered = release(
        containerSecurityContext=root | {"privileged": True}, initContainers=[{"name": "a", "securityContext": root}]
    )
    context = rendered.container("loop")["securityContext"]
    assert (context["runAsNonRoot"], context["allowPrivilegeEscalation"]) == (False, True)
    assert rendered.pods["loop"]["spec"]["initContainers"][0]["securityContext"] == root | {"runAsNonRoot": False}
    assert having(rendered, "initContainers") == {"loop", "worker"}


def test_on_the_hosts_network_only_the_loop_has_a_port_and_services_still_resolve(release):
    rendered = release(flower=FLOWER, hostNetwork=True, dnsPolicy="ClusterFirst")
    assert having(rendered, "hostNetwork") == {"loop", "worker"}
    assert "ports" not in rendered.container("worker")
    assert {rendered.pods[name]["spec"]["dnsPolicy"] for name in ("loop", "worker")} == {"ClusterFirstWithHostNet"}


def test_without_cluster_dns_a_bundled_server_is_found_by_its_service_link(release):
    rendered = release(flower=FLOWER, dnsPolicy="Default", database={"urlSecret": "db"}, fullnameOverride="a-b")
    assert having(rendered, "enableServiceLinks") == PROCESSES
    found = variables(rendered)
    assert (
        found["EBBTIDE_REDIS_URL"] == "redis://:$(REDIS_PASSWORD)@$(A_B_REDIS_SERVICE_HOST):$(A_B_REDIS_SERVICE_PORT)/0"
    )
    assert found["EBBTIDE_DATABASE_URL"] == {"secretKeyRef": {"name": "db", "key": "url"}}


def test_labels_reach_everything_and_change_no_selector(release):
    labels = {"team": 1000000, "app.kubernetes.io/name": "cluster-autoscaler"}
    rendered, plain = release(additionalLabels=labels, podLabels=labels, service={"labels": labels}), release()
    for each in [*rendered.objects, *rendered.pods.values()]:
        assert each["metadata"]["labels"].items() >= {"team": "1000000", "app.kubernetes.io/name": "ebbtide"}.items()
    for field in ("selector", "volumeClaimTemplates"):
        assert [each.get("spec", {}).get(field) for each in rendered.objects] == [
            each.get("spec", {}).get(field) for each in plain.objects
        ]


@pytest.mark.parametrize(
    ("values", "keys"),
    [
        ({"awsAccessKeyID": "any"}, {"AwsAccessKeyId", "AwsSecretAccessKey"}),
        (
            {"cloudProvider": "azure"},
            {"SubscriptionID", "ResourceGroup", "VMType", "TenantID", "ClientID", "ClientSecret"},
        ),
        (
            {"cloudProvider": "azure", "azureUseWorkloadIdentityExtension": True},
            {"SubscriptionID", "ResourceGroup", "VMType"},
        ),
        ({"cloudProvider": "gce"}, set()),
    ],
)
def test_cloud_keys_come_from_the_named_secret(release, values, keys):
    sources = variables(release(secretKeyRefNameOverride="keys", **values)).values()
    references = [each["secretKeyRef"] for each in sources if isinstance(each, dict)]
    assert {each["key"] for each in references if each["name"] == "keys"} == keys


def test_extra_variables_follow_and_replace_the_charts_own(release):
    found = variables(release(awsRegion="north", extraEnv={"A": "$(AWS_REGION)", "AWS_DEFAULT_REGION": "south"}))
    assert list(found.items())[2:] == [("AWS_REGION", "north"), ("A", "$(AWS_REGION)"), ("AWS_DEFAULT_REGION", "south")]


def test_a_monitor_in_another_namespace_finds_the_service(release):
    rendered = release(serviceMonitor={"enabled": True, "namespace": "watch"}, service={"portName": "metrics"})
    [monitor], service = rendered.of("ServiceMonitor"), rendered.named("Service", "ebbtide-loop")
    assert monitor["spec"]["namespaceSelector"]["matchNames"] == [service["metadata"]["namespace"]]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    assert monitor["spec"]["endpoints"][0]["port"] == service["spec"]["ports"][0]["name"]


def test_a_null_removes_what_it_removes_in_cluster_autoscalers_chart(release):
    rendered = release(podDisruptionBudget=None, extraArgs={"v": None, "stderrthreshold": None, "dry-run": None})
    assert rendered.of("PodDisruptionBudget") == []
    assert rendered.settings().dry_run


def test_a_given_tmp_takes_the_place_of_ours(release):
    volume, mount = {"name": "tmp", "emptyDir": {}}, {"name": "tmp", "mountPath": "/tmp"}
    rendered = release(extraVolumes=[volume], extraVolumeMounts=[mount])
    assert (rendered.pods["loop"]["spec"]["volumes"], rendered.container("loop")["volumeMounts"]) == ([volume], [mount])


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"replicaCount": 0}, "replicaCount"),
        ({"podDisruptionBudget": {"minAvailable": 1, "maxUnavailable": 1}}, "podDisruptionBudget"),
        ({"extraObjects": [{"kind": "Secret"}]}, r"extraObjects\[0\]"),
        ({"workers": {"replicas": "many"}}, "workers.replicas"),
        ({"autoscalingGroups": [{"name": "a", "minSize": 1, "maxsize": 2}]}, "maxSize"),
    ],
)
def test_a_value_that_makes_no_sense_is_refused_by_name(release, values, named):
    with pytest.raises(EbbtideError, match=named):
        release(**values)
