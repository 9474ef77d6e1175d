"""Calls the user's steps and handlers, async or blocking, at most `max_steps` at once."""

import asyncio
import inspect
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

from ._errors import Error
from ._lease import Lease
from ._threads import StepThreads


@dataclass(slots=True)
class StepInfo:
    """The step that is running."""

    instance: str
    name: str
    """In a procedure, such as `step:pay` or `step:remind#2`. In a state machine, such as `message` or `timer`."""
    attempt: int
    """1 for the first."""
    traceparent: str | None
    canceled: bool = False
    """Nobody waits for it any longer. A thread cannot be interrupted, so a long blocking step should check this."""

    @property
    def idempotency_key(self) -> str:
        """The same in every attempt of a procedure's step, and in no other step."""
        if ":" not in self.name:
            raise RuntimeError("a state machine's step has no key of its own: make one from cx.id and the deed")
        return f"{self.instance}/{self.name}"


_current: ContextVar[StepInfo] = ContextVar("wfms.step")


def current_step() -> StepInfo:
    """The step in which this is called."""
    try:
        return _current.get()
    except LookupError:
        raise RuntimeError("wfms.current_step() is called outside a step") from None


def is_interruption(error: BaseException) -> bool:
    """Whether the task is being stopped. Anything else, `SystemExit` too, is only the failure of one step."""
    task = asyncio.current_task()
    return isinstance(error, KeyboardInterrupt | GeneratorExit) or (task is not None and task.cancelling() > 0)


class Steps:
    def __init__(self, max_steps: int, lease: Lease) -> None:
        self._places = asyncio.Semaphore(max_steps)
        self._lease = lease
        self._threads = StepThreads()

    async def __aenter__(self) -> None:
        """Waits until a step may begin."""
        await self._places.acquire()
        try:
            await self._lease.valid()
        except BaseException:
            self._places.release()
            raise

    async def __aexit__(self, *_: object) -> None:
        self._places.release()

    async def call(
        self, info: StepInfo, function: Callable[..., Any], args: tuple[Any, ...], timeout: float | None = None
    ) -> Any:
        if timeout is not None:
            try:
                async with asyncio.timeout(timeout) as limit:
                    return await self.call(info, function, args)
            except TimeoutError as error:
                if limit.expired():
                    raise Error("timeout", f"{info.name} took more than {timeout:g} s") from error
                raise
        _current.set(info)
        try:
            if inspect.iscoroutinefunction(function):
                return await function(*args)
            value = await self._threads.call(function, args)
            # A lambda or a decorator may hide an async function.
            return await value if inspect.isawaitable(value) else value
        except asyncio.CancelledError:
            info.canceled = True
            raise

    def close(self) -> None:
        self._threads.close()
