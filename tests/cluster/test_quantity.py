from fractions import Fraction

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ebbtide.cluster.quantity import LARGEST, parse_quantity, parse_resources


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("0", 0),
        ("250m", Fraction(1, 4)),
        ("1.5Gi", 3 << 29),
        ("129e6", 129_000_000),
        ("1E3", 1000),
        ("1E", 10**18),
        ("1Ei", 1 << 60),
        ("12e-3", Fraction(12, 1000)),
        ("+2k", 2000),
        (".5", Fraction(1, 2)),
        ("5.", 5),
        ("100u", Fraction(1, 10_000)),
        ("1n", Fraction(1, 10**9)),
        ("9007199254740993", 2**53 + 1),
        (2, 2),
        (0.1, Fraction(1, 10)),
    ],
)
def test_every_legal_spelling_is_read_exactly(text, value):
    assert parse_quantity(text) == value


@pytest.mark.parametrize(
    "text", ["", "lots", "1K", "1GB", "1 Gi", "1mi", "1e", "1e3m", "0x10", "1_0", "٣", "1e99999", True, []]
)
def test_anything_else_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_quantity(text)


def test_resources_are_rounded_up_to_the_units_of_the_scheduler():
    read = parse_resources({"cpu": "100u", "memory": "1288490188800m", "example.com/huge": "1e30"})
    assert read == {"cpu": 1, "memory": 1288490189, "example.com/huge": LARGEST}


def test_a_negative_amount_is_refused_by_field_and_value():
    with pytest.raises(ValueError, match=r"status\.capacity\.cpu: '-1' is negative"):
        parse_resources({"cpu": "-1"}, "status.capacity")


@settings(derandomize=True, deadline=None, max_examples=50)
@given(st.integers(0, 10**15))
def test_spellings_of_one_amount_agree(n):
    assert parse_quantity(f"{n}m") == parse_quantity(f"{n}e-3") == parse_quantity(f"{n // 1000}.{n % 1000:03}")
    assert parse_quantity(f"{n}Mi") == parse_quantity(f"{n * 1024}Ki")
