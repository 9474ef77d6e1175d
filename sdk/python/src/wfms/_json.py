"""JSON that never rounds a number and never holds NaN."""

import json
import math
import re
from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from typing import Any, TypeAlias

from pydantic import TypeAdapter
from pydantic_core import to_json

Object: TypeAlias = dict[str, Any]

ANY: TypeAdapter[Any] = TypeAdapter(Any)


class LongNumber(Decimal):
    """A JSON number that a float would round. Unlike other decimals, it is written back as a number."""


def _fraction(text: str) -> float | LongNumber:
    number = float(text)
    try:
        return number if repr(number) == text or Decimal(repr(number)) == Decimal(text) else LongNumber(text)
    except ArithmeticError:
        # Not even a decimal holds this exponent. It is zero, or infinite and so refused when it is written.
        return number


def _integer(text: str) -> int | LongNumber:
    try:
        return int(text)
    except ValueError:
        return LongNumber(text)


_DECODER = json.JSONDecoder(parse_float=_fraction)
_CAREFUL_DECODER = json.JSONDecoder(parse_float=_fraction, parse_int=_integer)
_QUOTED_LONG_NUMBER = re.compile(rb'"-?\d(?:[\d.]{15}|[\d.]*E[+-])')


def parse(data: bytes) -> Any:
    text = data.decode()
    try:
        return _DECODER.decode(text)
    except ValueError:
        # Python refuses an integer of thousands of digits, which must not spoil the other grants of a pull.
        return _CAREFUL_DECODER.decode(text)


def write(value: object, adapter: TypeAdapter[Any] = ANY) -> bytes:
    """Raises `ValueError` for what JSON cannot hold."""
    text = adapter.dump_json(value, by_alias=True, round_trip=True, warnings=False)
    # pydantic writes NaN as null or as a constant, and decimals as strings. Most texts show that they have neither.
    if b"null" in text or b"NaN" in text or b"Infinity" in text or may_have_long_number(text):
        for leaf in _leaves(adapter.dump_python(value, warnings=False)):
            if isinstance(leaf, float) and not math.isfinite(leaf):
                raise ValueError(f"JSON has no {leaf}")
            if isinstance(leaf, LongNumber):
                text = text.replace(f'"{leaf}"'.encode(), str(leaf).encode())
    return text


def may_have_long_number(text: bytes) -> bool:
    return _QUOTED_LONG_NUMBER.search(text) is not None


def has_long_number(value: object) -> bool:
    return any(isinstance(leaf, LongNumber) for leaf in _leaves(value))


def _leaves(value: object) -> Iterator[object]:
    stack = [value]
    while stack:
        item = stack.pop()
        if isinstance(item, dict):
            stack.extend(item.values())
        elif isinstance(item, list | tuple | set | frozenset):
            stack.extend(item)
        else:
            yield item


def record(fields: Mapping[str, Any], written: Mapping[str, bytes] | None = None) -> bytes:
    """An object of the library's own `fields`, and of values that are JSON already."""
    text = to_json(fields)
    if not written:
        return text
    rest = b",".join([b"%b:%b" % (to_json(name), value) for name, value in written.items()])
    return b"%b%b%b}" % (text[:-1], b"," if fields else b"", rest)


def array(items: Iterable[bytes]) -> bytes:
    return b"[%b]" % b",".join(items)


def given(**fields: Any) -> Object:
    return {name: value for name, value in fields.items() if value is not None}
