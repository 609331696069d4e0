"""Keeps the groups with accelerators for the pods that no other group can take, whatever the expanders would prefer."""

from collections.abc import Callable, Sequence

from ebbtide.planner.accelerators import accelerators_in, gpu_resource
from ebbtide.planner.inputs import NodeGroups
from ebbtide.planner.memory import Template
from ebbtide.planner.reasons import Code
from ebbtide.planner.scale_up.binpacking import Packer
from ebbtide.planner.scale_up.expanders import Option, Priorities, priority_of
from ebbtide.planner.scale_up.limits import Limits
from ebbtide.planner.scale_up.runs import Run
from ebbtide.settings.expanders import Expander


def accelerated_groups(templates: dict[str, Template], node_groups: NodeGroups) -> set[str]:
    return {group for group, template in templates.items() if gpu_resource(template.node, node_groups, template.slices)}


class Offers:
    """Says which pods each group is offered in a round of choosing."""

    def __init__(
        self, accelerated: set[str], packer: Packer, limits: Limits, chain: Sequence[Expander], priorities: Priorities
    ) -> None:
        self._accelerated, self._packer, self._limits = accelerated, packer, limits
        # Later in the chain, priorities only break ties.
        self._priorities = priorities if Expander.PRIORITY in chain[:1] else []
        # The groups without accelerators that can grow, each with its priority.
        self._plain: dict[str, float] = {}

    def options(self, groups: Sequence[str], is_late: Callable[[], bool]) -> list[Option]:
        """Begins a round, and returns what the expanders may choose from. Once it is late, groups are left out."""
        others = [group for group in groups if group not in self._accelerated]
        plain = self._options(others, is_late)
        if len(others) == len(groups):
            return plain
        growing = [*(option.group for option in plain), *filter(self._grows_again_soon, others)]
        self._plain = {group: priority_of(group, self._priorities) for group in growing}
        accelerated = self._options([group for group in groups if group in self._accelerated], is_late)
        # These nodes are needed anyway, and other pods can fill them up. But a cluster limit may leave room for few.
        return accelerated if _urgency(accelerated) >= _urgency(plain) else plain

    def runs_for(self, group: str) -> list[Run]:
        runs = self._packer.runs_for(group)
        if group not in self._accelerated:
            return runs
        own = priority_of(group, self._priorities)
        rivals = {other for other, priority in self._plain.items() if priority >= own}
        return [run for run in runs if rivals.isdisjoint(run.groups) or accelerators_in(run.pods[0].shape.requests)]

    def _options(self, groups: list[str], is_late: Callable[[], bool]) -> list[Option]:
        in_time = (group for group in groups if not is_late())
        return [option for group in in_time if (option := self._packer.option(group, self.runs_for(group)))]

    def _grows_again_soon(self, group: str) -> bool:
        objection = self._limits.objection(group)
        return objection is not None and objection.code is Code.GROUP_RESIZING


def _urgency(options: list[Option]) -> float:
    """The highest priority of their pods, which are packed in that order."""
    return max((option.pods[0].shape.priority or 0 for option in options), default=float("-inf"))
