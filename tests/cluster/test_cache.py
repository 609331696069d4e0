import logging

import pytest

from ebbtide.cluster import kinds
from ebbtide.cluster.cache import Cache, read_snapshot
from ebbtide.cluster.client import connect
from ebbtide.settings import Settings
from sandbox.devices import resource_slice
from sandbox.waiting import until


def test_a_change_to_nothing_but_a_conditions_message_reaches_the_listener_and_the_snapshot(plane):
    settings, heard = Settings(kubeconfig=str(plane.kubeconfig)), []
    plane.api.create({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "n"}})

    def listen(kind, _before, after):
        if kind is kinds.NODE and after:
            heard.extend(event.kind for event in after.scheduled_events)

    cache = Cache(connect(settings), settings, listen)
    cache.start()
    try:
        until(lambda: not cache.trouble(), "the cache")
        for kind in ("Freeze", "Preempt"):
            condition = {"type": "VMEventScheduled", "status": "True", "message": f"{kind} Scheduled"}
            plane.api.patch("/api/v1/nodes/n/status", {"status": {"conditions": [condition]}})
            until(lambda kind=kind: kind in heard, f"the {kind}")
        (node,) = cache.snapshot().nodes
    finally:
        cache.stop()

    assert [event.kind for event in node.scheduled_events] == ["Preempt"]


@pytest.mark.parametrize("status", [403, 404])
def test_a_refused_device_kind_is_unknown_and_never_empty_until_it_can_be_watched(
    plane, api_proxy, monkeypatch, caplog, status
):
    monkeypatch.setattr("ebbtide.cluster.cache._ABSENT_RETRY_SECONDS", 0.01)
    monkeypatch.setattr("ebbtide.cluster.cache._MOST_RETRY_SECONDS", 0.1)
    caplog.set_level(logging.INFO, "ebbtide.cluster.cache")
    settings = Settings(kubeconfig=str(api_proxy.kubeconfig))
    plane.api.create(resource_slice("n", 1))
    api_proxy.refuse("resource.k8s.io", status=status)
    assert read_snapshot(connect(settings), settings).known == set(kinds.WATCHED) - set(kinds.DEVICES)
    cache = Cache(connect(settings), settings, lambda *_: None)

    def said():
        return [each.levelname for each in caplog.records if "without resourceslices" in each.getMessage()]

    def knows_slices():
        if cache.trouble():
            return None
        snapshot = cache.snapshot()
        assert snapshot.slices or kinds.RESOURCE_SLICE not in snapshot.known
        return kinds.RESOURCE_SLICE in snapshot.known

    cache.start()
    try:
        until(lambda: knows_slices() is False, "the cache to do without")
        api_proxy.clear()
        until(knows_slices, "the slices to be noticed")
        api_proxy.refuse("resourceslices.*watch", status=status)
        until(lambda: api_proxy.expire_watches() or "WARNING" in said(), "the watch to be refused")
        until(lambda: knows_slices() is False, "the slices to be lost")
        api_proxy.clear()
        until(knows_slices, "the slices to come back")
    finally:
        cache.stop()

    assert said() == ["INFO", "WARNING"]
