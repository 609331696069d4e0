"""The table of disruption reasons."""

import pytest

from ebbtide.planner.disruption import POLICIES, DisruptionReason
from ebbtide.settings import Settings


@pytest.mark.parametrize("reason", DisruptionReason)
def test_every_reason_has_a_policy_whose_settings_exist(reason):
    policy = POLICIES[reason]
    names = {pair[0] for pair in (policy.unneeded_time, policy.enabled_by) if pair}
    assert all(hasattr(Settings(), name) for name in names)
