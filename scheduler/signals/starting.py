"""Starts the signals that the settings ask for."""

from scheduler.lease import Lease
from scheduler.signals import server
from scheduler.signals.activity import Activity
from scheduler.signals.announcer import Announcer
from scheduler.signals.scrape import Scrape
from scheduler.signals.status import StatusMap
from workers.runtime import Runtime


def start_signals(runtime: Runtime, lease: Lease, activity: Activity) -> None:
    settings = runtime.own_settings
    if settings.address:
        server.serve(settings.address, Scrape(runtime, lease, activity), activity.trouble)
    if settings.dry_run:
        return
    status = StatusMap(runtime, activity) if settings.write_status_configmap else None
    if status:
        status.start()
    Announcer(runtime, lease, activity, status.subject if status else lambda: None).start()
