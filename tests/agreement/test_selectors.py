from sandbox.api import ALL_PODS, ApiError, in_parallel
from sandbox.plane import Plane
from sandbox.waiting import until
from tests.cluster import selector_cases as cases


def _object(kind, name, spec):
    version = "v1" if kind in ("Node", "Pod") else "resource.k8s.io/v1"
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec}


def _ask_for(api, name, expression):
    """Create a pod that wants such a device. False if the API server refuses the selector."""
    request = {"name": "a", "exactly": {"deviceClassName": "any", "selectors": [{"cel": {"expression": expression}}]}}
    try:
        api.create(_object("ResourceClaim", name, {"devices": {"requests": [request]}}))
    except ApiError as error:
        assert "cel.expression" in str(error)
        return False
    pod = {
        "containers": [{"name": "a", "image": "a"}],
        "resourceClaims": [{"name": "a", "resourceClaimName": name}],
        "tolerations": [{"operator": "Exists"}],
    }
    return bool(api.create(_object("Pod", name, pod)))


def _outcome(pod):
    message = "".join(condition.get("message", "") for condition in pod["status"].get("conditions", []))
    if pod["spec"].get("nodeName"):
        return "pass"
    return "error" if "CEL" in message else "fail" if "cannot allocate all claims" in message else None


def test_the_real_scheduler_makes_of_each_selector_what_the_table_says():
    table = {"pass": cases.PASS + cases.UNSUPPORTED, "fail": cases.FAIL, "error": cases.ERROR + cases.UNBOUNDED}
    expected = {expression: outcome for outcome, expressions in table.items() for expression in expressions}
    named = {f"case-{number}": expression for number, expression in enumerate(expected)}
    with Plane(controllers=False) as plane:
        api = plane.api
        api.create(_object("Node", "a", {}) | {"status": {"allocatable": {"pods": "200"}}})
        api.create(_object("DeviceClass", "any", {}))
        devices = [cases.DEVICE | {"name": f"gpu-{number}"} for number in range(len(named))]
        pool = {"name": "a", "resourceSliceCount": 1}
        api.create(
            _object("ResourceSlice", "a", {"driver": cases.DRIVER, "pool": pool, "nodeName": "a", "devices": devices})
        )
        accepted = in_parallel(lambda name: _ask_for(api, name, named[name]), named)
        plane.start_controllers()

        def outcomes():
            found = {pod["metadata"]["name"]: _outcome(pod) for pod in api.items(ALL_PODS)}
            return found if len(found) == sum(accepted) and all(found.values()) else None

        found = until(outcomes, "the scheduler has tried every pod")

    actual = {expression: found.get(name, "error") for name, expression in named.items()}
    assert actual.items() - expected.items() == set()
