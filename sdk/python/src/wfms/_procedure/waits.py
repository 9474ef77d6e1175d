"""What a procedure can wait for, and the results that the engine has recorded."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from .._json import Object
from .._types import Adapter


@dataclass(slots=True, eq=False)
class Wait:
    """A result. As it is, one that comes unasked, such as the end of a child."""

    name: str


@dataclass(slots=True, eq=False)
class Step(Wait):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    returns: Adapter
    timeout: float | None
    policy: Object
    undo: Callable[[Any], Any] | None


@dataclass(slots=True, eq=False)
class Pause(Wait):
    """A sleep or a receive, with its entry in a report's `waits`."""

    entry: Object


@dataclass(slots=True, eq=False)
class Sending(Wait):
    """A post, a child or a reject, with its entry in the report's list `field`."""

    field: str
    entry: bytes


class Results:
    """By name, in the order of recording."""

    def __init__(self) -> None:
        self._results: dict[str, tuple[int, Object]] = {}

    def add(self, results: Object) -> list[str]:
        """Returns the names that are new."""
        new = [name for name in results if name not in self._results]
        for name in new:
            self._results[name] = (len(self._results), results[name])
        return new

    def position(self, name: str) -> int:
        return self._results[name][0]

    def __contains__(self, name: str) -> bool:
        return name in self._results

    def __getitem__(self, name: str) -> Object:
        return self._results[name][1]

    def __iter__(self) -> Iterator[str]:
        return iter(self._results)
