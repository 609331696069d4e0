import pytest

from ebbtide.planner.reasons import Code, Reason
from scheduler.reconcile.request_waits import Outlook, outlook_of


@pytest.mark.parametrize(
    ("codes", "to_replace", "to_remove"),
    [
        ("", "PASSING", "PASSING"),
        ("NO_REPLACEMENT_SLOT", "QUEUED", "QUEUED"),
        ("NO_SLOT PAUSED", "PASSING", "PASSING"),
        ("PDB SURGE_IMPOSSIBLE", "PASSING", "PASSING"),
        ("BACKOFF", "PASSING", "PASSING"),
        ("GROUP_BACKOFF NO_PLACE", "PASSING", "PASSING"),
        ("GROUP_MAXIMUM NO_PLACE", "NO_ROOM", "NO_ROOM"),
        ("GROUP_MINIMUM", "NO_ROOM", "BLOCKED"),
        ("GROUP_BACKOFF NOT_REPLICATED", "BLOCKED", "BLOCKED"),
        ("PAUSED OPTED_OUT", "BLOCKED", "BLOCKED"),
        ("SUCCESSOR_UNFIT NO_PLACE", "BLOCKED", "BLOCKED"),
    ],
)
def test_a_request_waits_unless_a_person_has_to_act(codes, to_replace, to_remove):
    reasons = [Reason(Code[name], "") for name in codes.split()]
    assert [outlook_of(reasons, may_buy=may_buy).name for may_buy in (True, False)] == [to_replace, to_remove]


@pytest.mark.parametrize(("until", "outlook"), [(None, Outlook.BLOCKED), (1.0, Outlook.PASSING)])
def test_an_opt_out_with_an_end_is_waited_for(until, outlook):
    assert outlook_of([Reason(Code.DO_NOT_DISRUPT, "", until=until)], may_buy=True) is outlook
