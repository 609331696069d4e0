"""The queues, and the names of the tasks that travel on them."""

from enum import StrEnum

LOOP = "loop"
ACTIONS = "actions"


class Task(StrEnum):
    """The values show in Flower and in the failures table, so they stay when a name changes."""

    LOOP = "ebbtide.loop"
    SWEEP = "ebbtide.sweep"
    MARK = "ebbtide.mark"
    TAINT = "ebbtide.taint"
    DRAIN = "ebbtide.drain"
    GATHER = "ebbtide.gather"
    FLUSH = "ebbtide.flush"
    DELETE = "ebbtide.delete"
    CONFIRM = "ebbtide.confirm"
    ROLL_BACK = "ebbtide.roll_back"
    RESIZE = "ebbtide.grow"
    CLEAN_UP = "ebbtide.take_back"
    REBALANCE = "ebbtide.rebalance"

    @property
    def step(self) -> str:
        """Its name in the failures table."""
        return self.removeprefix("ebbtide.")
