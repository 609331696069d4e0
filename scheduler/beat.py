"""Beat's scheduler. It keeps no file: a missed tick is not worth remembering, and a kill can corrupt the file."""

from celery import beat


class Scheduler(beat.Scheduler):  # type: ignore[misc]
    def adjust(self, n: float | None, drift: float = 0.0) -> float | None:
        """Celery wakes 10 ms early and spins until the tick is due, which is much of what an idle ebbtide costs."""
        return n
