"""The queues, and the names of the tasks that travel on them."""

from enum import StrEnum

LOOP = "loop"
ACTIONS = "actions"


class Task(StrEnum):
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
    GROW = "ebbtide.grow"
    TAKE_BACK = "ebbtide.take_back"
    REBALANCE = "ebbtide.rebalance"

    @property
    def step(self) -> str:
        """Its name in the failures table."""
        return self.removeprefix("ebbtide.")
