"""Durations and times, checked where the user gives them."""

import functools
import math
import re
from datetime import datetime, timedelta
from typing import TypeAlias

Duration: TypeAlias = str | timedelta
"""Such as `"5d"` or `"1h 30m"`."""

When: TypeAlias = str | timedelta | datetime
"""A duration from now by the store's clock, or a `datetime` with a time zone."""

_UNITS = {
    name: length
    for length, names in {
        0.001: "ms",
        1: "s sec second seconds",
        60: "m min minute minutes",
        3600: "h hour hours",
        86_400: "d day days",
        604_800: "w week weeks",
    }.items()
    for name in names.split()
}
_TERM = re.compile(r"\s*(\d+(?:\.\d+)?)\s*([a-z]+)\s*")


def seconds(duration: Duration) -> float:
    if isinstance(duration, timedelta):
        return max(duration.total_seconds(), 0)
    if not isinstance(duration, str):
        raise TypeError(f'{duration!r} is not a duration: give a timedelta, or a string such as "30s" or "5d"')
    return _parse(duration)


@functools.lru_cache(256)
def _parse(text: str) -> float:
    terms = _TERM.findall(text)
    if not terms or _TERM.sub("", text) or any(unit not in _UNITS for _, unit in terms):
        raise ValueError(f'{text!r} is not a duration such as "5d" or "1h 30m"; the units are ms, s, m, h, d and w')
    return sum(float(number) * _UNITS[unit] for number, unit in terms)


def milliseconds(length: float) -> str:
    # Rounded up, so that nothing is early.
    return f"{math.ceil(round(length * 1000, 3))}ms"


def span(duration: Duration) -> str:
    return milliseconds(seconds(duration))


def moment(when: When) -> str:
    if not isinstance(when, datetime):
        return span(when)
    if when.utcoffset() is None:
        raise ValueError(f"the time {when} has no time zone")
    return when.isoformat()
