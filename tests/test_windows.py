from datetime import datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebbtide.windows import MOST_CHARACTERS, next_opening, parse_windows, stamp

NIGHTS = "Mon-Fri 22:00-06:00 Europe/Berlin"


def at(text):
    return datetime.fromisoformat(f"{text}+00:00").timestamp()


def opens(now, *texts):
    moment = next_opening(map(parse_windows, texts), at(now))
    return moment and stamp(moment)[:-4]


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ("mon-fri 22:00-06:00 europe/berlin", NIGHTS),
        ("  MON - FRI\t22:00 - 6:00   Europe/Berlin \r\n", NIGHTS),
        ("Monday\u2013Friday\u00a022:00\u201306:00 Europe/Berlin", NIGHTS),
        ("Mon,Tue, Wed Thu-Fri 22:00-06:00 Europe/Berlin;", NIGHTS),
        ("9:00-17:00", "Mon-Sun 09:00-17:00 UTC"),
        ("Sat,Sun 0:00-24:00", "Sat-Sun 00:00-24:00"),
        ("Fri-Mon 22:00-0:00", "Mon,Fri,Sat,Sun 22:00-24:00"),
        ("Sat 1:00-2:00\nSun 3:00-4:00", "Sat 01:00-02:00; Sun 03:00-04:00"),
    ],
)
def test_a_window_is_read_as_people_type_it(typed, clean):
    assert parse_windows(typed) == parse_windows(clean)


@pytest.mark.parametrize(
    ("text", "named"),
    [
        (" ; ", "expected a window"),
        ("nights", "is not [DAYS] HH:MM-HH:MM [ZONE]"),
        ("Mon-Fri", "is not [DAYS]"),
        ("9-17", "is not [DAYS]"),
        ("Mon-Fry 1:00-2:00", "'fry' is not a day"),
        ("Mon- 1:00-2:00", "'' is not a day"),
        ("T 1:00-2:00", "'t' is not a day"),
        ("22:00-25:00", "25:00 is not a time of day"),
        ("22:60-23:00", "22:60 is not a time of day"),
        ("9:00-09:00", "ambiguous"),
        ("1:00-2:00 Europe/Berlim", "is not a time zone"),
        ("1:00-2:00 ../../etc/passwd", "is not a time zone"),
        ("1:00-2:00 localtime", "is not a time zone"),
        ("1:00-2:00;" * MOST_CHARACTERS, "at most 2000 characters"),
    ],
)
def test_a_bad_window_is_refused_by_its_fault(text, named):
    with pytest.raises(ValueError, match=named.replace("[", r"\[")):
        parse_windows(text)


@pytest.mark.parametrize(
    ("window", "now", "expected"),
    [
        # 2027-01-08 is a Friday. Its night runs into Saturday, and Sunday's night is no weekday's.
        (NIGHTS, "2027-01-08T20:59", "2027-01-08T21:00"),
        (NIGHTS, "2027-01-09T04:59", "2027-01-09T04:59"),
        (NIGHTS, "2027-01-09T05:00", "2027-01-11T21:00"),
        (NIGHTS, "2027-01-11T02:00", "2027-01-11T21:00"),
        (NIGHTS, "2027-07-09T19:00", "2027-07-09T20:00"),
        # On 2027-03-28 Berlin's clocks jump from 02:00 to 03:00, at 01:00 UTC.
        ("02:30-04:00 Europe/Berlin", "2027-03-28T00:00", "2027-03-28T01:00"),
        ("02:30-04:00 Europe/Berlin", "2027-03-28T02:00", "2027-03-29T00:30"),
        ("02:10-02:50 Europe/Berlin", "2027-03-28T00:00", "2027-03-29T00:10"),
        ("Sat 22:00-06:00 Europe/Berlin", "2027-03-28T04:00", "2027-04-03T20:00"),
        # On 2027-10-31 they fall back from 03:00 to 02:00, at 01:00 UTC.
        ("02:30-04:00 Europe/Berlin", "2027-10-31T00:00", "2027-10-31T00:30"),
        ("02:30-04:00 Europe/Berlin", "2027-10-31T01:15", "2027-10-31T01:15"),
        ("Sat 22:00-06:00 Europe/Berlin", "2027-10-31T04:59", "2027-10-31T04:59"),
        ("Mon 00:00-01:00 Pacific/Auckland", "2027-01-10T10:00", "2027-01-10T11:00"),
        ("Sat 1:00-2:00; Fri 23:00-23:30", "2027-01-08T12:00", "2027-01-08T23:00"),
    ],
)
def test_the_next_opening(window, now, expected):
    assert opens(now, window) == expected


def test_several_pods_windows_open_where_they_overlap():
    assert opens("2027-01-08T12:00", "01:00-03:00", "Tue 02:00-05:00") == "2027-01-12T02:00"
    assert opens("2027-01-08T12:00", "01:00-02:00", "02:00-03:00") is None


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.sampled_from(["Europe/Berlin", "America/Santiago", "Australia/Lord_Howe", "Asia/Kathmandu"]),
    st.lists(st.integers(4, 22), min_size=2, max_size=2, unique=True),
    st.integers(1_790_000_000, 1_830_000_000),
)
def test_a_window_is_open_exactly_when_the_local_clock_is_inside_it(zone, hours, now):
    start, end = hours
    windows = parse_windows(f"{start}:00-{end}:00 {zone}")
    hour = datetime.fromtimestamp(now, windows[0].zone).hour
    assert (next_opening([windows], now) == now) == ((hour - start) % 24 < (end - start) % 24)
