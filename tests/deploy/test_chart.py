import subprocess
import sys

import pytest
import yaml

from ebbtide.cluster import keys, permissions
from ebbtide.errors import EbbtideError

FLOWER = {"enabled": True, "loginSecret": "login"}
EXTERNAL = {"database": {"urlSecret": "db", "tlsSecret": "db-ca"}, "redis": {"urlSecret": "cache"}}


@pytest.mark.parametrize("values", [{}, {"flower": FLOWER, "serviceMonitor": {"enabled": True}, **EXTERNAL}])
def test_the_chart_lints(release, values):
    assert "0 chart(s) failed" in release(**values).lint()


@pytest.mark.parametrize(
    ("values", "specs"),
    [
        ({"cloudProvider": "aws"}, ["asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/prod"]),
        ({"cloudProvider": "azure"}, ["label:cluster-autoscaler-enabled=true,cluster-autoscaler-name=prod"]),
        (
            {"cloudProvider": "gce", "autoscalingGroupsnamePrefix": [{"name": "pool", "minSize": 0, "maxSize": 9}]},
            ["mig:namePrefix=pool,min=0,max=9"],
        ),
        (
            {"cloudProvider": "clusterapi", "autoDiscovery": {"namespace": "n", "labels": [{"color": "green"}]}},
            ["clusterapi:namespace=n,color=green"],
        ),
        ({"autoDiscovery": {"clusterName": None}}, []),
    ],
)
def test_auto_discovery_means_what_it_does_in_cluster_autoscalers_chart(release, values, specs):
    rendered = release(**{"autoDiscovery": {"clusterName": "prod"}} | values)
    assert list(rendered.settings().node_group_auto_discovery) == specs


def test_groups_arguments_and_annotations_carry_over(release):
    rendered = release(
        autoscalingGroups=[{"name": "a: b", "minSize": 1, "maxSize": 10}],
        extraArgs={
            "logtostderr": True,
            "stderrthreshold": "info",
            "v": 4,
            "balancing-ignore-label_1": "x",
            "balancing-ignore-label_2": "y",
            "expendable-pods-priority-cutoff": -1000000,
            "scale-down-utilization-threshold": 0.7,
            "skip-nodes-with-system-pods": False,
            "address": ":9090",
        },
        customArgs=["--dry-run"],
        expanderPriorities={"10": [".*spot.*"]},
        rbac={"serviceAccount": {"annotations": {"eks.amazonaws.com/role-arn": "arn"}}},
    )
    settings = rendered.settings()
    assert (settings.nodes, settings.balancing_ignore_label) == (("1:10:a: b",), ("x", "y"))
    assert (settings.expendable_pods_priority_cutoff, settings.scale_down_utilization_threshold) == (-1000000, 0.7)
    assert (settings.skip_nodes_with_system_pods, settings.dry_run, settings.namespace) == (False, True, "scaling")
    assert rendered.container("loop")["ports"][0]["containerPort"] == 9090
    assert rendered.of("ServiceAccount")[0]["metadata"]["annotations"] == {"eks.amazonaws.com/role-arn": "arn"}
    assert yaml.safe_load(rendered.of("ConfigMap")[0]["data"]["priorities"]) == {10: [".*spot.*"]}


def test_a_price_file_is_mounted_so_that_an_edit_arrives_without_a_restart(release):
    text = '\ufeff instance_type;hourly_price;note\r\nm5.large;0,096 €;"{{ a }}: \\n"\r\n'
    rendered = release(priceFile=text)
    folder, _, name = rendered.settings().price_file.rpartition("/")

    assert rendered.named("ConfigMap", "ebbtide-prices")["data"] == {name: text}
    assert {"name": "prices", "configMap": {"name": "ebbtide-prices"}} in rendered.pods["loop"]["spec"]["volumes"]
    assert {"name": "prices", "mountPath": folder, "readOnly": True} in rendered.container("loop")["volumeMounts"]
    assert release(priceFile="hourly_price\n1").pods["loop"] == rendered.pods["loop"]
    assert not rendered.without_effect()


def test_cloud_variables_reach_only_the_pods_that_call_the_cloud(release):
    rendered = release(azureResourceGroup="nodes", cloudConfigPath="/cloud", extraEnv={"A": 1})

    def plain(component):
        return {each["name"]: each["value"] for each in rendered.container(component)["env"] if "value" in each}

    assert plain("worker") == {"ARM_RESOURCE_GROUP": "nodes", "EBBTIDE_CLOUD_CONFIG": "/cloud", "A": "1"}
    assert plain("loop") == plain("worker")
    assert plain("beat") == {}


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"cloudProvider": "hetzner"}, "hetzner is not supported"),
        ({"extraArgs": {"database-url": "postgresql://u:p@db/e"}}, "database.urlSecret"),
        ({"awsAccessKeyID": "key"}, "awsAccessKeyID"),
        ({"clusterAPIMode": "kubeconfig-incluster"}, "clusterAPIMode"),
        ({"flower": {"enabled": True}}, "flower.loginSecret"),
        ({"redis": {"bundled": {"password": "a/b"}}}, "redis.bundled.password"),
    ],
)
def test_a_value_that_cannot_be_honoured_is_refused_by_name(release, values, named):
    with pytest.raises(EbbtideError, match=named):
        release(**values)


def test_every_pod_is_confined_and_only_those_that_may_move_are_unmarked(release):
    rendered = release(flower=FLOWER, podAnnotations={keys.SAFE_TO_EVICT: "true"})
    [priority] = rendered.of("PriorityClass")
    assert priority["preemptionPolicy"] == "PreemptLowerPriority"
    for component, pod in rendered.pods.items():
        container = rendered.container(component)
        assert pod["spec"]["securityContext"]["runAsNonRoot"]
        assert pod["spec"]["priorityClassName"] == priority["metadata"]["name"]
        assert container["securityContext"]["readOnlyRootFilesystem"]
        assert container["resources"]["requests"]
        assert component == "migration" or {"livenessProbe", "readinessProbe"} <= container.keys()
        assert pod["spec"].get("automountServiceAccountToken", True) == (component in ("loop", "worker"))
    pinned = {
        name for name, pod in rendered.pods.items() if pod["metadata"]["annotations"][keys.SAFE_TO_EVICT] == "false"
    }
    assert pinned == {"loop", "beat", "database", "redis"}


def test_external_servers_replace_the_bundled_ones(release):
    rendered = release(**EXTERNAL)
    assert rendered.pods.keys() == {"loop", "worker", "beat", "migration"}
    assert rendered.of("Secret") == []
    for container in map(rendered.container, rendered.pods):
        secrets = {each["name"]: each["valueFrom"]["secretKeyRef"]["name"] for each in container["env"]}
        assert secrets == {"EBBTIDE_DATABASE_URL": "db", "EBBTIDE_REDIS_URL": "cache"}
        assert "/etc/ebbtide/database-tls" in [mount["mountPath"] for mount in container["volumeMounts"]]


def test_a_new_image_gets_a_new_migration_job(release):
    names = [release(image={"tag": tag}).of("Job")[0]["metadata"]["name"] for tag in ("1", "1", "2")]
    assert names[0] == names[1] != names[2]


def test_every_pods_command_line_is_understood(release):
    rendered = release(flower=FLOWER)
    for component in ("loop", "worker", "beat", "flower", "migration"):
        # Refusals come last, so this one shows that the rest was read, and starts nothing.
        words = [sys.executable, "-m", "cli", *rendered.container(component)["args"], "--async-node-groups"]
        assert "--async-node-groups is refused" in subprocess.run(words, capture_output=True, text=True).stderr


@pytest.mark.parametrize(
    "values",
    [
        {},
        {"cloudProvider": "clusterapi"},
        {"cloudProvider": "clusterapi", "cloudConfigPath": "/management"},
        {"extraArgs": {"capacity-buffer-controller-enabled": True}},
        {"extraArgs": {"capacity-buffer-controller-enabled": False, "capacity-buffer-pod-injection-enabled": None}},
        {"extraArgs": {"leader-elect": False, "write-status-configmap": False}},
        {"extraArgs": {"expander": "priority,random", "namespace": "home", "status-config-map-name": "status"}},
        {"extraArgs": {"leader-elect-resource-name": "lock", "leader-elect-resource-namespace": "locks"}},
    ],
)
def test_the_roles_grant_exactly_what_the_code_needs(release, values):
    rendered = release(**values)
    granted = {
        (verb, group, resource, role["metadata"].get("namespace", ""), name)
        for role in rendered.of("Role", "ClusterRole")
        for rule in role["rules"]
        for verb in rule["verbs"]
        for group in rule["apiGroups"]
        for resource in rule["resources"]
        for name in rule.get("resourceNames", [""])
    }
    assert granted == {
        (p.verb, p.group, p.resource, p.namespace, p.name) for p in permissions.needed(rendered.settings())
    }
