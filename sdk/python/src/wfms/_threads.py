"""Threads: for blocking steps, and for an event loop that blocking callers use."""

import asyncio
import contextlib
import contextvars
import os
import queue
import selectors
import threading
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

T = TypeVar("T")


class StepThreads:
    """Grows on demand. With `ThreadPoolExecutor`, abandoned steps would use up the pool and keep the process alive."""

    def __init__(self) -> None:
        self._jobs: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._count = 0
        self._idle = 0

    async def call(self, function: Callable[..., Any], args: tuple[Any, ...]) -> Any:
        loop, context = asyncio.get_running_loop(), contextvars.copy_context()
        future: asyncio.Future[tuple[Any, BaseException | None]] = loop.create_future()

        def finish(value: Any, error: BaseException | None) -> None:
            self._idle += 1
            if not future.done():
                future.set_result((value, error))

        def job() -> None:
            value, error = None, None
            try:
                if not future.cancelled():
                    value = context.run(function, *args)
            except BaseException as raised:
                error = raised
            with contextlib.suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(finish, value, error)

        if self._idle:
            self._idle -= 1
        else:
            threading.Thread(target=self._work, name="wfms-step", daemon=True).start()
            self._count += 1
        self._jobs.put(job)
        value, error = await future
        if error is not None:
            raise error
        return value

    def close(self) -> None:
        for _ in range(self._count):
            self._jobs.put(None)

    def _work(self) -> None:
        while job := self._jobs.get():
            job()
            del job


class LoopThread:
    """An event loop on a thread of its own."""

    def __init__(self, name: str) -> None:
        self.pid = os.getpid()
        # A forked child shares an epoll set with its parent, and would take the parent's sockets out of it at exit.
        self.loop = asyncio.SelectorEventLoop(selectors.PollSelector())
        self.loop.set_exception_handler(self._report)
        self._thread = threading.Thread(target=self._run, name=name, daemon=True)
        self._thread.start()

    def call(self, coroutine: Coroutine[Any, Any, T]) -> T:
        future = asyncio.run_coroutine_threadsafe(coroutine, self.loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After a KeyboardInterrupt it is still running.

    def close(self, after: Coroutine[Any, Any, None] | None = None) -> None:
        """Runs `after`, cancels whatever else is running, and ends the thread."""

        async def stop() -> None:
            try:
                if after:
                    await after
            finally:
                self.loop.stop()

        asyncio.run_coroutine_threadsafe(stop(), self.loop)
        # The garbage collector may call this on any thread.
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _report(self, loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
        # A forked child finds its parent's connections unclosed, as they should be.
        if self.pid == os.getpid():
            loop.default_exception_handler(context)

    def _run(self) -> None:
        with asyncio.Runner(loop_factory=lambda: self.loop):
            self.loop.run_forever()
