"""Where workflows are declared, and the ways to run them."""

import asyncio
import contextlib
import logging
import signal
from collections.abc import AsyncIterator, Callable, Coroutine
from typing import Any, Literal, TypeVar

from . import _json, _types
from ._address import Address, find_address
from ._control import ControlApp
from ._errors import log
from ._held import Definition
from ._machine import Machine
from ._procedure.definition import Procedure
from ._pull import start_pulling
from ._runtime import Runtime, Service
from ._time import Duration, seconds

Function = TypeVar("Function", bound=Callable[..., Coroutine[Any, Any, Any]])
State = TypeVar("State")


class Host:
    """Runs workflows in this process.

    `url` and `token` default to `WFMS_URL` and `WFMS_TOKEN`, and then to those of `wfms dev`. `url` may list several
    daemons with commas. `lease` defaults to the daemon's `host.lease`.
    """

    def __init__(
        self,
        site: str = "default",
        path: str = "/",
        *,
        url: str | None = None,
        token: str | None = None,
        max_steps: int = 256,
        shutdown_timeout: Duration = "30s",
        lease: Duration | None = None,
    ) -> None:
        if type(max_steps) is not int or max_steps < 1:
            raise ValueError(f"max_steps must be a whole number from 1, not {max_steps!r}")
        self._url, self._token = url, token
        self._shutdown_seconds = seconds(shutdown_timeout)
        self._definitions: dict[str, Definition] = {}
        self._schedules: list[_json.Object] = []
        lease_seconds = None if lease is None else seconds(lease)
        self._service = Service(site, path, self._definitions, self._schedules, max_steps, lease_seconds)
        self._runtime: Runtime | None = None
        self.asgi = ControlApp(self)
        """The control endpoint, for a host that daemons call. Its lifespan starts and stops the host."""

    def procedure(self, name: str, *, version: int = 1, journal_data: bool = True) -> Callable[[Function], Function]:
        """Declares `async def function(cx, input)` as a workflow. What it returns is the instance's result.

        An instance that a higher `version` has run is left to hosts that have it.
        """
        self._check_declaration(name, version, "procedure")

        def declare(function: Function) -> Function:
            self._definitions[name] = Procedure(function, version, journal_data)
            return function

        return declare

    def workflow(
        self, name: str, *, version: int = 1, journal_data: bool = True
    ) -> Callable[[type[State]], type[State]]:
        """Declares a dataclass or a pydantic model as a state machine.

        Its methods are `on_message(cx, message)` and, as needed, `on_timer(cx, name)`, `on_run(cx)`,
        `on_child(cx, child)`, `on_cancel(cx)` and the static `upgrade(version, state)`.
        """
        self._check_declaration(name, version, "workflow")

        def declare(cls: type[State]) -> type[State]:
            self._definitions[name] = Machine(cls, version, journal_data)
            return cls

        return declare

    def schedule(
        self,
        name: str,
        cron: str,
        workflow: str,
        message: Any = None,
        *,
        tz: str | None = None,
        key: str | None = None,
        missed: Literal["latest", "all", "none"] | None = None,
        skip_while_running: bool = False,
    ) -> None:
        """Posts `message` at each tick of `cron`: to a new instance of `workflow`, or to the one with `key`."""
        self._check_not_running()
        plain = _json.parse(_types.write(message, "the message", "bad-message"))
        fields = _json.given(name=name, cron=cron, workflow=workflow, message=plain, tz=tz, key=key, missed=missed)
        self._schedules.append(fields | {"skip_while_running": skip_while_running})

    def run(self, *, on_ready: Callable[[], object] | None = None) -> None:
        """Pulls work until SIGTERM or SIGINT, then lets running steps end. A second signal cancels them."""
        if not logging.getLogger().handlers and not log.handlers:
            logging.basicConfig(format="%(asctime)s %(levelname)s %(name)s: %(message)s")
            log.setLevel(log.level or logging.INFO)
        asyncio.run(self._run_until_signal(on_ready))

    async def start(self, *, pull: bool = True) -> None:
        """Starts the host on the running event loop. It waits for a daemon that cannot be reached."""
        self._check_not_running()
        self._runtime = await self._launch(find_address(self._url, self._token, "host"), pull=pull)

    async def stop(self) -> None:
        """Starts no further step, gives running ones `shutdown_timeout`, and frees the host's locks."""
        runtime, self._runtime = self._runtime, None
        if runtime:
            await runtime.drain(self._shutdown_seconds)

    @contextlib.asynccontextmanager
    async def running(self, *, pull: bool = True) -> AsyncIterator[None]:
        """`start` and `stop` around a block, such as an application's lifespan."""
        await self.start(pull=pull)
        try:
            yield
        finally:
            await self.stop()

    async def _launch(self, address: Address, *, pull: bool) -> Runtime:
        if not self._definitions:
            raise RuntimeError("the host has no workflows: declare one with @host.procedure or @host.workflow")
        for definition in self._definitions.values():
            definition.prepare()
        runtime = Runtime(self._service, address, pulls=pull)
        try:
            await runtime.lease.start(runtime.connection)
        except BaseException:
            await runtime.abort()
            raise
        if pull:
            start_pulling(runtime)
        log.info("serving %s for %s", ", ".join(self._definitions), ", ".join(address.urls))
        return runtime

    async def _run_until_signal(self, on_ready: Callable[[], object] | None) -> None:
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        for number in (signal.SIGTERM, signal.SIGINT):
            loop.add_signal_handler(number, task.cancel)
        with contextlib.suppress(asyncio.CancelledError):
            async with self.running():
                if on_ready:
                    on_ready()
                await asyncio.Event().wait()

    def _check_declaration(self, name: str, version: int, decorator: str) -> None:
        self._check_not_running()
        if not isinstance(name, str) or not name:
            raise TypeError(f'a workflow needs a name, as in @host.{decorator}("order")')
        if type(version) is not int or version < 1:
            raise ValueError(f"the version must be a whole number from 1, not {version!r}")
        if name in self._definitions:
            raise ValueError(f"the host already has a workflow named {name!r}")

    def _check_not_running(self) -> None:
        if self._runtime:
            raise RuntimeError("the host is already running")
