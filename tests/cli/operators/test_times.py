import argparse
from datetime import UTC, datetime

import pytest

from cli.operators import times

NOW = datetime(2026, 3, 10, 12, tzinfo=UTC).timestamp()


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        ("90m", "2026-03-10T10:30:00Z"),
        ("1h30m", "2026-03-10T10:30:00Z"),
        ("0s", "2026-03-10T12:00:00Z"),
        ("30d", "2026-02-08T12:00:00Z"),
        ("1d12h", "2026-03-09T00:00:00Z"),
        (" 1.5d\r\n", "2026-03-09T00:00:00Z"),
        ("2026-03-01", "2026-03-01T00:00:00Z"),
        ("2026-03-01T22:00Z", "2026-03-01T22:00:00Z"),
        ("2026-03-01t22:00:05.123z", "2026-03-01T22:00:05Z"),
        ("9999-12-31T23:59:59.999999Z", "9999-12-31T23:59:59Z"),
        ("2026-03-01 23:00:00+01:00", "2026-03-01T22:00:00Z"),
    ],
)
def test_a_time_is_read_as_it_was_meant(typed, meant):
    assert times.stamp(times.moment(typed).at(NOW)) == meant


@pytest.mark.parametrize(
    "typed",
    [
        *("", "0", "30", "20260301", "03/01/2026", "yesterday", "3M", "1w", "-5m", "1d-5m", "1d0", "1e3d"),
        *("2026-02-30", "2026-03-01+01:00", "0001-01-01T00:00+05:00", "9" * 500 + "d"),
    ],
)
def test_what_is_no_time_is_refused(typed):
    with pytest.raises(argparse.ArgumentTypeError, match="expected an age"):
        times.moment(typed)


def test_a_time_without_a_zone_is_refused_as_ambiguous():
    with pytest.raises(argparse.ArgumentTypeError, match="any zone"):
        times.moment("2026-03-01T22:00")


@pytest.mark.parametrize(("seconds", "text"), [(-1, "0s"), (59.6, "1m"), (3725, "1h2m"), (90_000, "1d1h")])
def test_a_span_gets_coarser_as_it_grows(seconds, text):
    assert times.span(seconds) == text
