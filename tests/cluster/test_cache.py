from ebbtide.cluster import kinds
from ebbtide.cluster.cache import Cache
from ebbtide.cluster.client import connect
from ebbtide.settings import Settings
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
