"""Waits that start short and grow."""


def doubling(first: float, attempt: int, most: float) -> float:
    """The wait after the given attempt, counted from 1."""
    return min(most, first * 2.0 ** min(max(attempt - 1, 0), 32))
