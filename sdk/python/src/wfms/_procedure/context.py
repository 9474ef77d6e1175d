"""What a procedure can ask for."""

import inspect
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeVar, TypeVarTuple, Unpack, overload

from .. import _types
from .._context import BaseContext
from .._errors import retry_policy
from .._held import Held
from .._post import OnParentEnd, Post, StartingPostOptions, write_child, write_post
from .._time import Duration, When, moment, seconds
from . import requests
from .scheduler import Request, Scheduler, close_unstarted
from .waits import Step

T = TypeVar("T")
A = TypeVar("A")
B = TypeVar("B")
C = TypeVar("C")
D = TypeVar("D")
E = TypeVar("E")
Args = TypeVarTuple("Args")


class ProcedureContext(BaseContext):
    """Every request has a name, under which its result is recorded. What is recorded returns at once."""

    def __init__(self, held: Held, scheduler: Scheduler) -> None:
        super().__init__(held)
        self._scheduler = scheduler
        self._undoable: dict[str, Step] = {}

    @overload
    def step(
        self,
        name: str,
        function: Callable[[*Args], Awaitable[T]],
        /,
        *args: *Args,
        timeout: Duration | None = None,
        attempts: int | None = None,
        after: Duration | None = None,
        undo: Callable[[T], object] | None = None,
    ) -> Request[T]: ...
    @overload
    def step(
        self,
        name: str,
        function: Callable[[*Args], T],
        /,
        *args: *Args,
        timeout: Duration | None = None,
        attempts: int | None = None,
        after: Duration | None = None,
        undo: Callable[[T], object] | None = None,
    ) -> Request[T]: ...
    def step(  # type: ignore[misc]  # mypy cannot match *Args against *args: Any.
        self,
        name: str,
        function: Callable[..., Any],
        /,
        *args: Any,
        timeout: Duration | None = None,
        attempts: int | None = None,
        after: Duration | None = None,
        undo: Callable[[Any], object] | None = None,
    ) -> Request[Any]:
        """Calls `function(*args)`, async or blocking, and gives its value as read back by its return annotation.

        With `attempts`, a failure is tried again: `after` that long, or after 1 s, doubling up to 60 s. The
        last failure is raised as a `StepError`. `timeout` is for each attempt. A cancel calls `undo(value)`.
        """
        if not callable(function) or not (undo is None or callable(undo)):
            close_unstarted([function, undo])
            raise TypeError(f"give cx.step functions and not their results, as in cx.step({name!r}, charge, order)")
        limit = None if timeout is None else seconds(timeout)
        returns, policy = _types.return_adapter(function), retry_policy(attempts, after)
        step = Step(f"step:{_checked(name)}", function, args, returns, limit, policy, undo)
        return Request(self._scheduler, f"step({name!r})", requests.step(self._scheduler, step, self._undoable))

    def sleep(self, name: str, until: When) -> Request[None]:
        """Waits for a duration or until a time, holding neither a lock nor memory."""
        body = requests.sleep(self._scheduler, _checked(name), moment(until))
        return Request(self._scheduler, f"sleep({name!r})", body)

    @overload
    def receive(self, name: str, type: type[T], *, timeout: None = None) -> Request[T]: ...
    @overload
    def receive(self, name: str, type: type[T], *, timeout: When) -> Request[T | None]: ...
    @overload
    def receive(self, name: str, type: Any = ..., *, timeout: When | None = None) -> Request[Any]: ...
    def receive(self, name: str, type: Any = Any, *, timeout: When | None = None) -> Request[Any]:
        """Gives the oldest message of that name, or None after `timeout`. One that is no `type` becomes a dead letter.

        A message's name is its field `type`, else its only key, else itself if it is a string.
        """
        until = None if timeout is None else moment(timeout)
        body = requests.receive(self._scheduler, _checked(name), until, _types.adapter_for(type))
        return Request(self._scheduler, f"receive({name!r})", body)

    @overload
    def child(
        self,
        name: str,
        workflow: str,
        input: Any = None,
        *,
        type: type[T],
        key: str | None = None,
        on_parent_end: OnParentEnd | None = None,
    ) -> Request[T]: ...
    @overload
    def child(
        self,
        name: str,
        workflow: str,
        input: Any = None,
        *,
        type: Any = ...,
        key: str | None = None,
        on_parent_end: OnParentEnd | None = None,
    ) -> Request[Any]: ...
    def child(
        self,
        name: str,
        workflow: str,
        input: Any = None,
        *,
        type: Any = Any,
        key: str | None = None,
        on_parent_end: OnParentEnd | None = None,
    ) -> Request[Any]:
        """Starts `workflow` and gives its result. Any other end raises a `StepError`, such as `child-canceled`."""
        post = write_child(workflow, key, input, on_parent_end)
        body = requests.child(self._scheduler, _checked(name), post, _types.adapter_for(type))
        return Request(self._scheduler, f"child({name!r})", body)

    def post(
        self, to: str, key: str | None, message: Any = None, **options: Unpack[StartingPostOptions]
    ) -> Request[None]:
        """Posts a message exactly once. The arguments are those of `Post`."""
        name, post = to if key is None else f"{to}/{key}", write_post(Post(to, key, message, **options))
        return Request(self._scheduler, f"post({name!r})", requests.post(self._scheduler, name, post))

    @overload
    def all(self, a: Awaitable[A], b: Awaitable[B], /) -> Request[tuple[A, B]]: ...
    @overload
    def all(self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], /) -> Request[tuple[A, B, C]]: ...
    @overload
    def all(
        self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], d: Awaitable[D], /
    ) -> Request[tuple[A, B, C, D]]: ...
    @overload
    def all(
        self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], d: Awaitable[D], e: Awaitable[E], /
    ) -> Request[tuple[A, B, C, D, E]]: ...
    @overload
    def all(self, *branches: Awaitable[T]) -> Request[tuple[T, ...]]: ...
    def all(self, *branches: Awaitable[Any]) -> Request[tuple[Any, ...]]:
        """Runs requests, or calls of async functions that make them, side by side, and gives their values in order.

        The first error is raised at once. The other branches then go no further, but their running steps are finished.
        """
        return self._fork("all", branches)

    @overload
    def race(self, a: Awaitable[A], b: Awaitable[B], /) -> Request[A | B]: ...
    @overload
    def race(self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], /) -> Request[A | B | C]: ...
    @overload
    def race(self, a: Awaitable[A], b: Awaitable[B], c: Awaitable[C], d: Awaitable[D], /) -> Request[A | B | C | D]: ...
    @overload
    def race(self, *branches: Awaitable[T]) -> Request[T]: ...
    def race(self, *branches: Awaitable[Any]) -> Request[Any]:
        """Gives the value, or raises the error, of the branch that ends first. The others are stopped."""
        if not branches:
            raise ValueError("cx.race needs a branch")
        return self._fork("race", branches)

    def _fork(self, kind: str, branches: Sequence[Awaitable[Any]]) -> Request[Any]:
        for branch in branches:
            if not isinstance(branch, Request) and not inspect.iscoroutine(branch):
                close_unstarted(branches)
                raise TypeError(
                    f"cx.{kind} takes requests and calls of async functions, not a {type(branch).__name__}; "
                    f"spread a list with cx.{kind}(*branches)"
                )
        return Request(self._scheduler, f"{kind}()", requests.fork(branches, is_race=kind == "race"), branches)


def _checked(name: str) -> str:
    if not isinstance(name, str) or not name:
        raise TypeError(f"a request's first argument is its name, not {name!r}")
    # Found only in the report, this would cost the step its result. The rest of the engine's 512 is for kind and count.
    if "\0" in name or len(name.encode()) > 480:
        raise ValueError(f"a request's name may have 480 bytes and no NUL, unlike {name[:50]!r}")
    return name
