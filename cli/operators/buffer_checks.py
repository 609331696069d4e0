"""`doctor`'s check of the CapacityBuffers' CRD and flags."""

from collections.abc import Iterator

from cli.operators.findings import Finding, Status
from cli.output import counted
from ebbtide.cluster import api, kinds
from ebbtide.cluster.client import ApiError, Client
from ebbtide.settings import Settings


def check_buffers(client: Client, settings: Settings) -> Iterator[Finding]:
    kind = kinds.CAPACITY_BUFFER
    try:
        buffers = api.list_all(client, kind)
    except ApiError as error:
        if error.status == 404:
            fix = "install its CRD, as the chart's capacityBuffers.installCRD does"
            yield Finding(Status.PROBLEM, f"the cluster does not serve CapacityBuffer in {kind.api_version}", fix)
        elif error.status == 403:
            yield Finding(Status.SKIPPED, "CapacityBuffers may not be listed")
        else:
            raise
        return
    yield Finding(Status.OK, f"the cluster has {counted(len(buffers), 'CapacityBuffer')}")
    if not settings.capacity_buffer_pod_injection_enabled:
        yield Finding(Status.NOTE, "they get a status, and hold no room", "set --capacity-buffer-pod-injection-enabled")
    elif not settings.capacity_buffer_controller_enabled:
        detail = "they hold room only once another controller has written their status"
        yield Finding(Status.NOTE, detail, "if there is none, set --capacity-buffer-controller-enabled")
