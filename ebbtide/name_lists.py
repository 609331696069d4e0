"""Lists of names, cut short for a message."""

from collections.abc import Sequence


def few(names: Sequence[str], most: int = 3) -> str:
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")
