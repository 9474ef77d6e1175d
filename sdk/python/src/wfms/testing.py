"""Tests workflows on the real engine, with time that is skipped and hosts that crash on request."""

import contextlib
from typing import Any, Self, Unpack

from . import _types
from ._address import Address
from ._blocking import BlockingClient
from ._errors import Error
from ._host import Host
from ._post import PostOptions, StartingPostOptions
from ._records import DeadLetter, Instance, Status
from ._runtime import Runtime
from ._test_server import Server, find_program
from ._threads import LoopThread
from ._time import Duration, span

__all__ = ["TestKit", "find_program"]


class TestKit:
    """Runs `hosts` against a store of its own, as in `with TestKit(host) as kit`.

    Its methods block, and the hosts run on a thread beside the test. An action returns when nothing is left to do at
    the present time, unless it is given `settle=False`.
    """

    __test__ = False

    def __init__(self, *hosts: Host) -> None:
        self._hosts = hosts
        self._runtimes: list[Runtime] = []
        with contextlib.ExitStack() as stack:
            self._server = stack.enter_context(contextlib.closing(Server()))
            self.url = self._server.url
            self.token = self._server.operator_token
            """With `url`, for a `Client` of the code under test."""
            self.client = stack.enter_context(BlockingClient(url=self.url, token=self.token, retry_for="0s"))
            self._thread = stack.enter_context(contextlib.closing(LoopThread("wfms-test-hosts")))
            stack.callback(self._abort)
            self._launch()
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Stops the hosts and the engine."""
        self._stack.close()

    def settle(self) -> None:
        """Waits until no step runs and nothing is due."""
        self._server.command("settle")

    def advance(self, duration: Duration) -> None:
        """Moves the clock, running timers, retries, delayed posts and schedules in order."""
        self._server.command(f"advance {span(duration)}")

    def crash(self, *, settle: bool = True) -> None:
        """Kills the hosts in the middle of whatever they do, and starts them again."""
        self._abort()
        self._server.command("crash")
        self._launch()
        self._then(settle)

    def deploy(self, *hosts: Host, settle: bool = True) -> None:
        """Shuts the hosts down in good order and starts these, to test new code on old instances."""
        for host, runtime in zip(self._hosts, self._runtimes, strict=True):
            self._thread.call(runtime.drain(host._shutdown_seconds))
        self._hosts, self._runtimes = hosts, []
        self._launch()
        self._then(settle)

    def start(
        self, workflow: str, key: str, input: Any = None, *, settle: bool = True, **options: Unpack[PostOptions]
    ) -> None:
        """As `Client.start`."""
        self.client.start(workflow, key, input, **options)
        self._then(settle)

    def post(
        self,
        to: str,
        key: str | None,
        message: Any = None,
        *,
        settle: bool = True,
        **options: Unpack[StartingPostOptions],
    ) -> None:
        """As `Client.post`."""
        self.client.post(to, key, message, **options)
        self._then(settle)

    def call(
        self,
        to: str,
        key: str | None,
        message: Any = None,
        *,
        type: Any = Any,
        settle: bool = True,
        **options: Unpack[StartingPostOptions],
    ) -> Any:
        """As `Client.call`."""
        reply = self.client.call(to, key, message, type=type, **options)
        self._then(settle)
        return reply

    def suspend(self, to: str, key: str | None = None, *, reason: str | None = None, settle: bool = True) -> None:
        """As `Client.suspend`."""
        self.client.suspend(to, key, reason=reason)
        self._then(settle)

    def resume(self, to: str, key: str | None = None, *, reason: str | None = None, settle: bool = True) -> None:
        """As `Client.resume`."""
        self.client.resume(to, key, reason=reason)
        self._then(settle)

    def cancel(self, to: str, key: str | None = None, *, reason: str | None = None, settle: bool = True) -> None:
        """As `Client.cancel`."""
        self.client.cancel(to, key, reason=reason)
        self._then(settle)

    def terminate(self, to: str, key: str | None = None, *, reason: str | None = None, settle: bool = True) -> None:
        """As `Client.terminate`."""
        self.client.terminate(to, key, reason=reason)
        self._then(settle)

    def instance(self, to: str, key: str | None = None) -> Instance:
        """The instance as it is saved."""
        return self.client.get(to, key)

    def status(self, to: str, key: str | None = None) -> Status:
        """The instance's status."""
        return self.instance(to, key).status

    def state(self, to: str, key: str | None = None, *, type: Any = Any) -> Any:
        """The saved state, as a `type`."""
        return _types.read(self.instance(to, key).state, _types.adapter_for(type), "the state", "bad-state", Error)

    def result(self, to: str, key: str | None = None, *, type: Any = Any) -> Any:
        """The result, as a `type`. If the instance has not completed, the error says why."""
        instance = self.instance(to, key)
        if instance.status != "completed":
            raise Error(instance.status, f"{key or to} has not completed: {instance.why}")
        return _types.read(instance.result, _types.adapter_for(type), "the result", "bad-result", Error)

    def dead_letters(self) -> list[DeadLetter]:
        """The messages that were not handled, oldest first."""
        return sorted(self.client.dead_letters(), key=lambda letter: letter.id)

    def _then(self, settle: bool) -> None:
        if settle:
            self.settle()

    def _launch(self) -> None:
        address = Address((self.url,), self._server.host_token)
        for host in self._hosts:
            self._runtimes.append(self._thread.call(host._launch(address, pull=True)))

    def _abort(self) -> None:
        while self._runtimes:
            self._thread.call(self._runtimes.pop().abort())
