import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebbtide.settings.spellings import format_duration, go_bool, go_duration, group_bounds


@pytest.mark.parametrize(
    ("text", "seconds"),
    [
        ("0", 0),
        ("0s", 0),
        ("1h30m", 5400),
        ("1.5h", 5400),
        (".5s", 0.5),
        ("5.s", 5),
        ("300ms", 0.3),
        ("1m1ms", 60.001),
        ("+2m", 120),
        ("-2m30s", -150),
        ("7us", 7e-6),
        ("7\u00b5s", 7e-6),
        ("1s1s", 2),
    ],
)
def test_durations_read_as_in_go(text, seconds):
    assert go_duration(text) == seconds


@pytest.mark.parametrize("text", ["", "10", "1d", "1H", "s", ".s", "1h 30m", "1h-30m", "1e3s", "\u0661s", "2562048h"])
def test_what_go_refuses_is_not_a_duration(text):
    with pytest.raises(ValueError, match="expected a duration"):
        go_duration(text)


@pytest.mark.parametrize(
    ("seconds", "text"), [(0, "0s"), (600.0, "10m"), (5400, "1h30m"), (2.5, "2.5s"), (3601, "1h1s"), (-30, "-30s")]
)
def test_durations_are_written_short(seconds, text):
    assert format_duration(seconds) == text


@settings(derandomize=True, deadline=None)
@given(st.integers(0, 2**62))
def test_a_written_duration_reads_back(nanoseconds):
    seconds = go_duration(f"{nanoseconds}ns")
    assert go_duration(format_duration(seconds)) == seconds


def test_booleans_are_gos():
    assert [go_bool(text) for text in ("1", "t", "TRUE", "True", "0", "F", "false")] == [True] * 4 + [False] * 3
    with pytest.raises(ValueError, match="true or false"):
        go_bool("yes")


def test_a_group_id_may_hold_colons():
    url = "https://www.googleapis.com/compute/v1/projects/p/zones/z/instanceGroups/n"
    assert group_bounds(f"0:10:{url}") == (0, 10, url)


@pytest.mark.parametrize("text", ["1:10", "1:10:", "a:10:g", "-1:10:g", "5:4:g", "1:2:a,1:2:b", "1:2:a 1:2:b"])
def test_bad_group_bounds_are_refused(text):
    with pytest.raises(ValueError, match="expected"):
        group_bounds(text)
