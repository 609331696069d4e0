"""Starts the metrics server, the Events and the writers of status, as far as the settings ask for them."""

from scheduler.leadership.database_lease import DatabaseLease
from scheduler.observability import server
from scheduler.observability.activity import Activity
from scheduler.observability.announcer import Announcer
from scheduler.observability.buffer_status import BufferStatusWriter
from scheduler.observability.scrape import Scrape
from scheduler.observability.status import StatusMap
from workers.engine.runtime import Runtime


def start_observability(runtime: Runtime, lease: DatabaseLease, activity: Activity) -> None:
    settings = runtime.own_settings
    if settings.address:
        server.serve(settings.address, Scrape(runtime, lease, activity), activity.trouble)
    if settings.dry_run:
        return
    if settings.has_buffers:
        BufferStatusWriter(runtime, activity).start()
    status = StatusMap(runtime, activity) if settings.write_status_configmap else None
    if status:
        status.start()
    Announcer(runtime, lease, activity, status.subject if status else lambda: None).start()
