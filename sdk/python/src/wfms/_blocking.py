"""The client for code that is not async."""

import functools
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from ._client import Client
from ._threads import LoopThread
from ._time import Duration

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[Client, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["BlockingClient", P], T]:
    def call(self: "BlockingClient", /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._loop_thread().call(method(self._client, *args, **kwargs))

    functools.update_wrapper(call, method)
    return call


class BlockingClient:
    """`Client` with methods that block. One can serve all the threads of a process, and may be made before a fork."""

    def __init__(
        self, *, url: str | None = None, token: str | None = None, site: str | None = None, retry_for: Duration = "30s"
    ) -> None:
        self._client = Client(url=url, token=token, site=site, retry_for=retry_for)
        self._lock = threading.Lock()
        self._thread: LoopThread | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Closes the connections, which otherwise happens at exit. A later call opens new ones."""
        with self._lock:
            thread, self._thread = self._thread, None
            if thread:
                self._finalizer()

    post = _blocking(Client.post)
    post_all = _blocking(Client.post_all)
    start = _blocking(Client.start)
    call = _blocking(Client.call)
    result = _blocking(Client.result)
    get = _blocking(Client.get)
    list = _blocking(Client.list)
    count = _blocking(Client.count)
    count_by = _blocking(Client.count_by)
    steps = _blocking(Client.steps)
    suspend = _blocking(Client.suspend)
    resume = _blocking(Client.resume)
    cancel = _blocking(Client.cancel)
    terminate = _blocking(Client.terminate)
    patch = _blocking(Client.patch)
    rewind = _blocking(Client.rewind)
    dead_letters = _blocking(Client.dead_letters)
    retry_dead_letter = _blocking(Client.retry_dead_letter)
    discard_dead_letter = _blocking(Client.discard_dead_letter)

    def _loop_thread(self) -> LoopThread:
        with self._lock:
            # A fork copies no threads.
            if self._thread is None or self._thread.pid != os.getpid():
                self._thread = LoopThread("wfms-client")
                self._finalizer = weakref.finalize(self, _shut_down, self._client, self._thread)
            return self._thread


def _shut_down(client: Client, thread: LoopThread) -> None:
    if thread.pid == os.getpid():
        thread.close(after=client.close())
