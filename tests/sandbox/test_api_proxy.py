import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from sandbox.api import NODES, Api, ApiError


@pytest.fixture
def through(plane, api_proxy):
    return Api(api_proxy.port, plane.api_server.tokens["autoscaler"], plane.api_server.certificate)


def test_only_matching_requests_are_refused_and_only_so_often(api_proxy, through):
    api_proxy.refuse("GET .*/nodes", times=1)

    assert through.items("/api/v1/pods") == []
    with pytest.raises(ApiError) as refusal:
        through.get(NODES)
    assert refusal.value.status == 429
    assert through.items(NODES) == []


def test_a_held_request_reaches_the_server_only_when_released(world, api_proxy, through):
    [node] = world.group("a", 1)
    hold = api_proxy.hold("PATCH")
    with ThreadPoolExecutor() as pool:
        patching = pool.submit(through.patch, f"{NODES}/{node}", {"spec": {"unschedulable": True}})
        hold.wait()
        assert "unschedulable" not in world.api.get(f"{NODES}/{node}")["spec"]
        hold.release()
    assert patching.result()["spec"]["unschedulable"]


def test_a_watch_streams_until_it_is_expired(world, api_proxy, through):
    world.group("a", 1)
    # Without a version the watch would wait for the server's cache to catch up with etcd, and can time out.
    events = map(json.loads, through.open_stream(f"{NODES}?watch=true&resourceVersion=0"))
    assert next(events)["object"]["metadata"]["name"] == "a-0"

    api_proxy.expire_watches()

    assert [(event["type"], event["object"].get("code")) for event in events] == [("ERROR", 410)]
