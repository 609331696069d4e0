"""Pods with resource claims, on real processes. The real scheduler allocates their devices."""

from ebbtide.cluster import permissions
from ebbtide.settings import Settings
from sandbox.installation import connection_flags, spell_flags
from sandbox.manifests import node_of, pod_spec
from tests.system.scenes import NO_SCALE_DOWN, asked, await_clean_end, await_ends, await_first_plan, await_running

RBAC = "rbac.authorization.k8s.io"


def card_users(world, name, count, cards=1):
    world.app(name, count, pod_spec(resourceClaims=world.claim_template(name, cards)))
    await_running(world, name, count)


def codes(ebbtide, world, node):
    (entry,) = ebbtide.json("explain", node, f"--kubeconfig={world.plane.kubeconfig}")["nodes"]
    return [reason["code"] for reason in entry["reasons"]]


def account_without(world, resource):
    """The kubeconfig of an account that has every permission but those for the resource."""
    rules = [
        {"apiGroups": [each.group], "resources": [each.resource], "verbs": [each.verb]}
        for each in permissions.needed(Settings())
        if each.resource != resource
    ]
    named = {"apiVersion": f"{RBAC}/v1", "metadata": {"name": "scaler"}}
    role = {"apiGroup": RBAC, "kind": "ClusterRole", "name": "scaler"}
    account = {"kind": "ServiceAccount", "name": "scaler", "namespace": "default"}
    world.api.create(named | {"apiVersion": "v1", "kind": "ServiceAccount"})
    world.api.create(named | {"kind": "ClusterRole", "rules": rules})
    world.api.create(named | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [account]})
    return world.plane.write_kubeconfig(world.plane.service_account_token("scaler"))


def test_a_node_goes_if_its_pod_gets_a_card_elsewhere_and_stays_if_it_does_not(world, installation, ebbtide):
    (large,) = world.group("large", 1, devices=8)
    card_users(world, "pair", 1, cards=2)
    world.patch_node(large, {"spec": {"taints": [{"key": "closed", "effect": "NoSchedule"}]}})
    (small,) = world.group("small", 1, devices=4)
    card_users(world, "single", 1)
    (spare,) = world.group("spare", 1, min_size=1, devices=1)

    installation.run()

    await_clean_end(world, installation, [small])
    await_running(world, "single", 1)
    assert [node_of(pod) for app in ("single", "pair") for pod in world.running(app)] == [spare, large]
    assert codes(ebbtide, world, large) == ["NoPlaceToMovePods"]


def test_a_pending_pod_buys_one_node_although_its_devices_come_late(world, installation):
    world.group("plain", 1)
    world.group("gpu", 1, devices=1)
    # Several loops see the new node Ready, and without a device.
    world.cloud.groups["gpu"].publish_seconds = 4
    card_users(world, "train", 1)
    world.scale("train", 2)

    installation.run(**NO_SCALE_DOWN)

    await_running(world, "train", 2)
    assert [row["state"] for row in await_ends(world, installation, "gpu")] == ["fulfilled"]
    assert (asked(world, "gpu"), asked(world, "plain")) == ([1], [])


def test_a_role_like_cluster_autoscalers_keeps_only_the_nodes_of_pods_with_resource_claims(
    world, installation, ebbtide
):
    limited = account_without(world, "resourceclaimtemplates")
    (used,) = world.group("gpu", 1, devices=4)

    def check(kubeconfig, status):
        flags = spell_flags(connection_flags(world) | {"kubeconfig": kubeconfig})
        (found,) = [
            each for each in ebbtide.json("doctor", *flags, status=status)["checks"] if each["check"] == "devices"
        ]
        return found

    assert check(world.plane.kubeconfig, 0)["status"] == "ok"
    assert check(limited, 0)["status"] == "note"
    card_users(world, "train", 1)
    world.group("spare", 1, min_size=1, devices=4)
    (idle,) = world.group("plain", 1)
    assert "resourceclaimtemplates can't be read" in ebbtide("plan", f"--kubeconfig={limited}").err

    installation.run(kubeconfig=limited)

    await_first_plan(world, installation)
    await_clean_end(world, installation, [idle])
    assert "may not list or watch resourceclaimtemplates" in check(limited, 1)["detail"]
    # An administrator can read them, and is told what the loop does.
    assert 'resources: ["resourceclaimtemplates"], verbs: [list, watch]' in check(world.plane.kubeconfig, 1)["fix"]
    assert codes(ebbtide, world, used) == ["UnmodelledConstraint"]
    assert installation.logs().count("planning without") == 1
