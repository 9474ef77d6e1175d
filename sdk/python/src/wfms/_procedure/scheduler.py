"""Drives a procedure's coroutines without the event loop, so that the recorded results alone decide what they do."""

import asyncio
import heapq
import inspect
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Sequence
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from .._errors import Fault, log
from .._json import Object
from .waits import Results, Wait

T = TypeVar("T", covariant=True)

_FOREIGN = (
    "a procedure may await only cx's requests, and functions that do the same: put anything else in a cx.step, "
    "and use cx.sleep, cx.all and cx.race in place of asyncio's"
)
# A function may catch `Dropped` and ask for more, but one that does so in a loop would never end.
_DROP_TRIES = 100


class Dropped(BaseException):
    """Unwinds a procedure that is parked, or a branch that has lost. Whatever it asks for meanwhile is not done."""


class Request(Generic[T]):
    """Something that a procedure asks for. Nothing happens until it is awaited, or given to `cx.all` or `cx.race`."""

    __slots__ = ("_body", "_branches", "_label", "_scheduler")

    def __init__(
        self, scheduler: "Scheduler", label: str, body: Generator[Any, Any, T], branches: Sequence[object] = ()
    ) -> None:
        self._scheduler, self._label, self._body, self._branches = scheduler, label, body, branches
        scheduler.unawaited[self] = None

    def __repr__(self) -> str:
        return f"cx.{self._label}"

    def __await__(self) -> Generator[Any, Any, T]:
        scheduler = self._scheduler
        if scheduler.is_dropping:
            return _nothing()
        if not scheduler.is_driving:
            raise Fault("bad-await", f"{self!r} is awaited in a step or a task, but only the procedure may await it")
        if self not in scheduler.unawaited:
            raise Fault("bad-await", f"{self!r} is awaited a second time")
        del scheduler.unawaited[self]
        return self._body


def _nothing() -> Generator[Any, Any, Any]:
    yield None


@dataclass(slots=True, eq=False)
class Fork:
    """`cx.all` or `cx.race`."""

    branches: Sequence[Awaitable[Any]]
    is_race: bool
    running: dict["_Branch", None] = field(default_factory=dict)
    values: list[Any] = field(default_factory=list)


@dataclass(slots=True, eq=False)
class _Branch:
    body: Generator[Any, Any, Any]
    parent: "_Branch | None" = None
    index: int = 0
    blocked_on: Wait | Fork | None = None
    has_ended: bool = False


@dataclass(frozen=True, slots=True)
class Outcome:
    value: Any = None
    error: BaseException | None = None


class Scheduler:
    """`on_wait` hears of each wait that has no result yet, and `on_drop` of each given up, and if it lost a race."""

    def __init__(
        self, results: Results, on_wait: Callable[[Wait], None], on_drop: Callable[[Wait, bool], None]
    ) -> None:
        self.results = results
        self.outcome: Outcome | None = None
        self.asked: set[str] = set()
        self.waiting: dict[str, _Branch] = {}
        self.unawaited: dict[Request[Any], None] = {}
        self.is_driving = False
        self.is_dropping = False
        self._on_wait, self._on_drop = on_wait, on_drop
        self._counts: dict[str, int] = {}
        self._answered: list[tuple[int, str]] = []
        self._ready: deque[tuple[_Branch, Any, BaseException | None]] = deque()
        self._root: _Branch | None = None

    def start(self, function: Awaitable[Any]) -> None:
        self._root = self._spawn(function, None, 0)

    def name(self, base: str) -> str:
        """`base` the first time, then `base#2` and so on."""
        count = self._counts.get(base, 0) + 1
        name = base if count == 1 else f"{base}#{count}"
        while name in self.asked:
            count += 1
            name = f"{base}#{count}"
        self._counts[base] = count
        self.asked.add(name)
        return name

    def notice(self, name: str) -> None:
        """Says that a result has been recorded."""
        if name in self.waiting:
            heapq.heappush(self._answered, (self.results.position(name), name))

    def advance(self) -> None:
        """Hands over results one at a time, the first recorded first, until the function can get no further."""
        self.is_driving = True
        try:
            while self._ready or self._answered:
                if self._ready:
                    self._resume(*self._ready.popleft())
                elif branch := self.waiting.pop(name := heapq.heappop(self._answered)[1], None):
                    self._resume(branch, self.results[name], None)
        finally:
            self.is_driving = False

    def close(self) -> None:
        if self._root:
            self._drop(self._root, lost=False)
        for request in self.unawaited:
            close_unstarted(request._branches)
        self.unawaited.clear()

    def _spawn(self, awaitable: Awaitable[Any], parent: _Branch | None, index: int) -> _Branch:
        body: Any = awaitable if inspect.iscoroutine(awaitable) else _await(awaitable)
        branch = _Branch(body, parent, index)
        self._ready.append((branch, None, None))
        return branch

    def _resume(self, branch: _Branch, value: Object | None, error: BaseException | None) -> None:
        if branch.has_ended:
            return
        branch.blocked_on = None
        try:
            asked = branch.body.send(value) if error is None else branch.body.throw(error)
        except StopIteration as returned:
            return self._end(branch, returned.value, None)
        except KeyboardInterrupt:
            raise
        except BaseException as raised:
            return self._end(branch, None, raised)
        if isinstance(asked, Wait):
            branch.blocked_on, self.waiting[asked.name] = asked, branch
            if asked.name in self.results:
                self.notice(asked.name)
            else:
                self._on_wait(asked)
        elif isinstance(asked, Fork):
            branch.blocked_on, asked.values = asked, [None] * len(asked.branches)
            asked.running = {self._spawn(each, branch, index): None for index, each in enumerate(asked.branches)}
        else:
            self._refuse(branch, asked)

    def _refuse(self, branch: _Branch, foreign: object) -> None:
        if isinstance(foreign, asyncio.Future):
            # What asyncio.gather has started fails too, which needs no second report.
            foreign.add_done_callback(lambda future: future.cancelled() or future.exception())
        # It is thrown in to get a stack trace, but the procedure faults even if it catches it.
        fault = Fault("bad-await", _FOREIGN)
        self._unwind(branch, fault)
        self.outcome = Outcome(error=fault)
        self.close()

    def _end(self, branch: _Branch, value: Any, error: BaseException | None) -> None:
        branch.has_ended = True
        parent = branch.parent
        if parent is None:
            self.outcome = Outcome(value, error)
            return
        fork = parent.blocked_on
        assert isinstance(fork, Fork)
        del fork.running[branch]
        fork.values[branch.index] = value
        if fork.is_race or error is not None or not fork.running:
            parent.blocked_on = None
            for other in fork.running:
                self._drop(other, lost=fork.is_race)
            self._ready.append((parent, value if fork.is_race else tuple(fork.values), error))

    def _drop(self, branch: _Branch, *, lost: bool) -> None:
        if branch.has_ended:
            return
        branch.has_ended = True
        blocked_on, branch.blocked_on = branch.blocked_on, None
        if isinstance(blocked_on, Fork):
            for inner in blocked_on.running:
                self._drop(inner, lost=lost)
        elif blocked_on is not None:
            del self.waiting[blocked_on.name]
            self._on_drop(blocked_on, lost)
        self._unwind(branch, Dropped())

    def _unwind(self, branch: _Branch, error: BaseException) -> None:
        branch.has_ended = self.is_dropping = True
        try:
            branch.body.throw(error)
            for _ in range(_DROP_TRIES):
                branch.body.throw(Dropped())
            log.warning("a procedure catches BaseException in a loop, so it cannot be unwound: catch Exception")
        except KeyboardInterrupt:
            raise
        except BaseException as raised:
            if raised is not error and not isinstance(raised, Dropped | StopIteration):
                log.warning("a procedure failed while it was being unwound", exc_info=raised)
        finally:
            self.is_dropping = False


async def _await(awaitable: Awaitable[Any]) -> Any:
    return await awaitable


def close_unstarted(branches: Sequence[object]) -> None:
    """Spares the user a warning that they were never awaited."""
    for branch in branches:
        if inspect.iscoroutine(branch):
            branch.close()
