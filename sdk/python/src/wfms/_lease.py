"""A host's registration, renewed from a thread of its own so that a step which blocks the event loop cannot cost it."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable

from . import _json
from ._address import Address
from ._connection import Connection
from ._errors import ApiError, log
from ._threads import LoopThread


class Lease:
    """`tell` is called on the host's loop with the locks that are lost, and those that are wanted."""

    def __init__(
        self,
        address: Address,
        registration: _json.Object,
        locks: dict[str, bool],
        tell: Callable[[list[str], list[str]], None],
    ) -> None:
        self.owner = ""
        self._address = address
        self._registration = _json.record(registration)
        self._locks = locks
        self._tell = tell
        self._host_loop = asyncio.get_running_loop()
        self._seconds = 0.0
        self._valid_until = 0.0
        self._renew_now = asyncio.Event()
        self._thread: LoopThread | None = None

    async def start(self, connection: Connection) -> None:
        await self._register(connection, patience=math.inf)
        self._thread = LoopThread("wfms-lease")
        self._keeping = asyncio.run_coroutine_threadsafe(self._keep(), self._thread.loop)

    async def stop(self) -> None:
        thread, self._thread = self._thread, None
        if thread:
            await asyncio.to_thread(thread.close)

    def renew_now(self) -> None:
        if self._thread:
            self._thread.loop.call_soon_threadsafe(self._renew_now.set)

    async def valid(self) -> None:
        """Waits out a lapse, during which another host may have taken the locks."""
        while time.monotonic() >= self._valid_until:
            await asyncio.sleep(0.05)

    async def _register(self, connection: Connection, patience: float) -> None:
        answer = await connection.request("POST", "/v1/owners", self._registration, patience=patience)
        self.owner, self._seconds = answer["id"], answer["lease_seconds"]
        self._valid_until = time.monotonic() + self._seconds

    async def _keep(self) -> None:
        connection, failing = Connection(self._address), False
        try:
            while not self._host_loop.is_closed():
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(self._seconds / 3, 0.25 if failing else math.inf)):
                        await self._renew_now.wait()
                self._renew_now.clear()
                try:
                    await self._renew(connection)
                    failing = False
                except Exception as error:
                    if not failing:
                        log.warning("the lease cannot be renewed: %s", error)
                    failing = True
        finally:
            await connection.close()

    async def _renew(self, connection: Connection) -> None:
        sent_at, granted = time.monotonic(), self._locks.copy()
        body = _json.record({"locks": list(granted)})
        try:
            path, timeout = f"/v1/owners/{self.owner}", max(self._seconds / 3, 1)
            answer = await connection.request("PUT", path, body, patience=0, timeout=timeout)
        except ApiError as error:
            if error.code != "not-found":
                raise
            log.warning("the store has forgotten this host, which registers again")
            self._host_loop.call_soon_threadsafe(self._tell, list(self._locks.copy()), [])
            await self._register(connection, patience=0)
        else:
            # A lock that was only being asked for is called lost too, and may have been granted since.
            lost = [lock for lock in answer["lost"] if granted.get(lock)]
            if lost or answer["wanted"]:
                self._host_loop.call_soon_threadsafe(self._tell, lost, answer["wanted"])
            self._valid_until = sent_at + self._seconds
