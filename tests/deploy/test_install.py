"""Helm itself, on a real API server. A chart with the same object names stands in for Cluster Autoscaler's."""

import json
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest
import yaml

from ebbtide.programs import find_program

ROOT = Path(__file__).parents[2]
CHART = ROOT / "deploy/helm/ebbtide"
GUIDE = ROOT / "docs/moving-from-cluster-autoscaler.md"
NAME, PRIORITIES = "cluster-autoscaler", "cluster-autoscaler-priority-expander"
RBAC = "rbac.authorization.k8s.io/v1"
EXTRA = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "one-more"}}
COPIED = {
    "fullnameOverride": NAME,
    "rbac": {"serviceAccount": {"name": "trusted"}},
    "extraArgs": {"expander": "priority"},
    "expanderPriorities": {"10": [".*"]},
    "extraObjects": [EXTRA],
    "replicaCount": 2,
}
THEIRS = [
    EXTRA,
    {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": "trusted"}},
    {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": PRIORITIES}},
    *(
        {"metadata": {"name": NAME}} | each
        for each in [
            {"apiVersion": "v1", "kind": "Secret"},
            {"apiVersion": "v1", "kind": "Service", "spec": {"ports": [{"port": 8085}]}},
            {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget"},
            *({"apiVersion": RBAC, "kind": kind} for kind in ("Role", "ClusterRole")),
            *(
                {"apiVersion": RBAC, "kind": f"{kind}Binding", "roleRef": {"kind": kind, "name": NAME}}
                for kind in ("Role", "ClusterRole")
            ),
        ]
    ),
]


def write_chart(folder, **fields):
    (folder / "templates").mkdir(parents=True)
    (folder / "Chart.yaml").write_text(
        json.dumps({"apiVersion": "v2", "name": folder.name, "version": "1.0.0"} | fields)
    )
    return folder


def names(manifests):
    return {(each["kind"], each["metadata"]["name"]) for each in manifests if each}


@pytest.fixture
def helm(plane, tmp_path):
    """Runs Helm in the namespace `scaling`, where the other release is installed, and values.yaml is its values."""

    def run(*words):
        command = [find_program("helm"), *words, "--namespace=scaling", f"--kubeconfig={plane.kubeconfig}"]
        done = subprocess.run(command, cwd=tmp_path, env={"HOME": str(tmp_path)}, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        return done.stdout

    (write_chart(tmp_path / NAME) / "templates/all.yaml").write_text(yaml.safe_dump_all(THEIRS))
    (tmp_path / "values.yaml").write_text(json.dumps(COPIED))
    run("install", NAME, tmp_path / NAME, "--create-namespace")
    return run


def test_copied_values_install_beside_the_other_release_and_take_over_when_it_goes(helm, plane):
    notes = helm("install", "ebbtide", CHART, "--values=values.yaml")
    assert "replicaCount: one loop runs" in notes
    assert f"ServiceAccount trusted: in the release {NAME}" in notes
    assert not names(yaml.safe_load_all(helm("get", "manifest", "ebbtide"))) & names(THEIRS)
    binding = plane.api.request("GET", f"/apis/{RBAC}/clusterrolebindings/{NAME}-ebbtide")
    assert [subject["name"] for subject in binding["subjects"]] == ["trusted"]
    secret = f"/api/v1/namespaces/scaling/secrets/{NAME}-database"
    password = plane.api.request("GET", secret)["data"]

    helm("uninstall", NAME)
    # Twice, since the second finds objects that are its own.
    for _ in range(2):
        assert "another release" not in helm("upgrade", "ebbtide", CHART, "--reuse-values")
        assert names(yaml.safe_load_all(helm("get", "manifest", "ebbtide"))) >= names(THEIRS[:3])
    assert plane.api.request("GET", secret)["data"] == password


def test_the_guides_first_step_keeps_the_service_account_and_its_own_names(helm):
    [command] = re.findall(r"^helm (install (?:.*\\\n)*.*)", GUIDE.read_text(), re.MULTILINE)
    command = command.replace("\\\n", "").replace("SERVICE_ACCOUNT", "trusted")
    helm(*shlex.split(command.replace("deploy/helm/ebbtide", shlex.quote(str(CHART)))))

    ours = [each for each in yaml.safe_load_all(helm("get", "manifest", "ebbtide")) if each]
    [loop] = [each for each in ours if names([each]) == {("Deployment", "ebbtide-loop")}]
    assert loop["spec"]["template"]["spec"]["serviceAccountName"] == "trusted"
    assert "--dry-run=true" in loop["spec"]["template"]["spec"]["containers"][0]["args"]


def test_objects_keep_the_names_that_earlier_releases_gave_them(release):
    rendered = release(fullnameOverride="x", rbac={"serviceAccount": {"name": "trusted"}})
    expected = {
        "ServiceAccount": "trusted",
        "Secret": "x-database x-redis",
        "StatefulSet": "x-database",
        "Deployment": "x-beat x-loop x-redis x-worker",
        "Service": "x-database x-loop x-redis",
        "PodDisruptionBudget": "x-worker",
        **dict.fromkeys(["ClusterRole", "ClusterRoleBinding", "PriorityClass"], "x"),
        **dict.fromkeys(["Role", "RoleBinding"], "x-lease x-status"),
    }
    assert names(rendered.objects) - names(rendered.of("Job")) == {
        (kind, name) for kind, listed in expected.items() for name in listed.split()
    }
    assert rendered.of("StatefulSet")[0]["spec"]["volumeClaimTemplates"][0]["metadata"] == {"name": "data"}


def test_the_chart_works_as_a_subchart(tmp_path):
    dependency = {"name": "ebbtide", "version": "*", "condition": "ebbtide.enabled"}
    parent = write_chart(tmp_path / "platform", dependencies=[dependency])
    shutil.copytree(CHART, parent / "charts/ebbtide")
    values = "--set=global.region=north,ebbtide.enabled=true,ebbtide.replicaCount=2"
    done = subprocess.run([find_program("helm"), "template", parent, values], env={}, capture_output=True, text=True)
    assert "ebbtide/values-without-effect: replicaCount\n" in done.stdout, done.stderr
