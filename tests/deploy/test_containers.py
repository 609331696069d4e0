"""The chart's commands, run as its pods would run them: as their user, on a read-only root file system."""

import re
import signal

import psutil
import pytest

from ebbtide.programs import find_program
from sandbox.api import collection_path
from sandbox.child import free_port
from sandbox.installation import QUICK_FLAGS, spell_flags
from sandbox.manifests import pod_spec
from sandbox.postgres_server import postgres_program
from tests.support.containers import Container, Kubelet, why_no_user_namespaces

# What the entry point of PostgreSQL's image does with the chart's variables, on loopback.
POSTGRES = """
echo "$POSTGRES_PASSWORD" > /tmp/password
initdb --username="$POSTGRES_USER" --pwfile=/tmp/password --auth=scram-sha-256 --encoding=UTF8 --no-sync
echo "CREATE DATABASE $POSTGRES_USER" | postgres --single -F postgres
exec postgres -F -h 127.0.0.1 -k /var/run/postgresql
"""


@pytest.fixture
def start(world, installation):
    """Starts a container. `installation` notices if it ends, shows its log after a failure, and kills it."""
    if why := why_no_user_namespaces():
        pytest.skip(f"this kernel refuses user namespaces: {why}")

    def start(container, *more):
        installation.children.append(child := container.start(*more))
        return child

    return start


@pytest.mark.parametrize(
    "values", [{}, {"dnsPolicy": "Default", "securityContext": {"runAsUser": 4321}}], ids=["defaults", "copied"]
)
def test_the_charts_pods_remove_a_node_as_non_root_on_a_read_only_root(world, release, start, tmp_path, values):
    flags = QUICK_FLAGS | {"leader_elect": True, "address": f"127.0.0.1:{free_port()}"}
    rendered = release(
        cloudProvider="externalgrpc",
        cloudConfigPath="/cloud/config",
        customArgs=spell_flags(flags),
        extraVolumes=[{"name": "cloud", "secret": {"secretName": "cloud"}}],
        extraVolumeMounts=[{"name": "cloud", "mountPath": "/cloud"}],
        flower={"enabled": True, "loginSecret": "flower"},
        **values,
    )
    world.api.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "scaling"}})
    for each in rendered.of("ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role", "RoleBinding"):
        world.api.request("POST", collection_path(each), each)
    secrets = {"cloud": {"config": world.cloud_config.read_text()}, "flower": {"login": "admin:secret"}}
    kubelet = Kubelet(rendered, world.plane, tmp_path, secrets)
    world.app("web", world.group("a", 2, min_size=1), pod_spec(cpu=500))

    database = Container(
        kubelet,
        "database",
        programs=postgres_program("postgres").parent,
        environment={"PGPORT": str(kubelet.ports[5432])},
        users="postgres:x:70:70::/var/lib/postgresql:/bin/sh\n",
    )
    start(database, "sh", "-ec", POSTGRES)
    redis = Container(kubelet, "redis", programs=find_program("redis-server").parent)
    start(redis, "--bind", "127.0.0.1", "--port", str(kubelet.ports[6379]))
    # redis-cli takes its port from no variable.
    probe = redis.spec["livenessProbe"]["exec"]["command"]
    probe[-1] = probe[-1].replace("redis-cli", f"redis-cli -p {kubelet.ports[6379]}")
    world.until(lambda: database.probes_pass() and redis.probes_pass(), "the servers' probes to pass")

    assert start(Container(kubelet, "migration")).wait() == 0
    containers = {name: Container(kubelet, name) for name in ("beat", "loop", "worker", "flower")}
    assert not any(container.probes_pass() for container in containers.values())
    children = [start(container) for container in containers.values()]

    world.until(lambda: len(world.nodes) == 1 and len(world.running("web")) == 2, "a node to be drained and deleted")
    world.until(lambda: all(container.probes_pass() for container in containers.values()), "every probe to pass")
    loop = containers["loop"]
    status = loop.run("ebbtide", "status")
    assert status.returncode == 0, status.stderr
    confined = loop.run("sh", "-c", "id -u; touch /file")
    assert confined.stdout.strip() == str(values.get("securityContext", {}).get("runAsUser", 10001))
    assert "Read-only file system" in confined.stderr
    for child in children:
        # The command is process 1 of its namespace, which gets only the signals that it handles.
        [command] = psutil.Process(child.pid).children()
        child.allow_exit()
        command.send_signal(signal.SIGTERM)
    assert [child.wait() for child in children] == [0] * len(children)
    assert [child.name for child in children if re.search("Traceback|Read-only|denied", child.output())] == []
