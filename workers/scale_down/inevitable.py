"""What the steps ask about a deletion whose node goes whatever ebbtide does, because the cloud has given notice.

Giving such a drain up would save no pod, and cost the others their warning. So where another drain is rolled back for a
pod, this one waits. It ends when the node goes, when the notice is withdrawn, or at the row's own deadline.
"""

import math
from dataclasses import replace

from ebbtide.cluster.objects import Node, Pod
from ebbtide.planner.disruption import POLICIES, known_reason
from ebbtide.planner.eviction_times import last_eviction_time
from ebbtide.planner.interruptions import notice_of
from ebbtide.settings import Settings
from models.tables import Deletion


def is_inevitable(row: Deletion) -> bool:
    return POLICIES[known_reason(row.reason)].is_inevitable


def settings_for(row: Deletion, settings: Settings) -> Settings:
    """For asking which pods must leave, and which are left to finish."""
    return replace(settings, wait_for_jobs=0.0) if settings.wait_for_jobs and is_inevitable(row) else settings


def has_notice(node: Node, settings: Settings) -> bool:
    """Asked with no time, it finds every notice that the loop does. Otherwise the loop would begin what a step ends."""
    return notice_of(node, settings, 0.0) is not None


def last_chance(row: Deletion, pod: Pod, settings: Settings) -> float:
    """When the pod has to be evicted if it is to stop before the cloud takes its node."""
    deadline = row.notice_deadline_at
    return math.inf if deadline is None else last_eviction_time(deadline, [pod], settings)
