"""A host that is running: its lease, the grants that it works on, and its end."""

import asyncio
import contextlib
import socket
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

from . import _json
from ._address import Address
from ._connection import Connection
from ._errors import ApiError, describe, log
from ._held import Definition, Held
from ._lease import Lease
from ._saves import Saves
from ._steps import Steps

# How long a suspect waits for the other steps to end.
_ALONE_SECONDS = 5

_Task: TypeAlias = asyncio.Task[ApiError | None]
_Work: TypeAlias = tuple[Held, _Task]


@dataclass(frozen=True)
class Service:
    """What a host serves."""

    site: str
    path: str
    definitions: Mapping[str, Definition]
    schedules: list[_json.Object]
    max_steps: int
    lease_seconds: float | None

    @property
    def procedures(self) -> list[str]:
        return [name for name, definition in self.definitions.items() if definition.is_procedure]


class Runtime:
    def __init__(self, service: Service, address: Address, *, pulls: bool) -> None:
        self.service = service
        self.connection = Connection(address)
        self.locks: dict[str, bool] = {}
        """Every lock that is held or asked for, and whether it has been granted."""
        registration = _json.given(
            machine=socket.gethostname(),
            site=service.site,
            path=service.path,
            workflows=list(service.definitions),
            pull=pulls,
            schedules=service.schedules or None,
            lease_seconds=service.lease_seconds,
        )
        self.lease = Lease(address, registration, self.locks, self._renewed)
        self.is_closing = False
        self.has_room = asyncio.Event()
        self.is_full = asyncio.Event()
        self.intake: list[asyncio.Task[None]] = []
        """The tasks that bring grants."""
        self._saves = Saves(self.connection)
        self._steps = Steps(service.max_steps, self.lease)
        self._work: dict[str, _Work] = {}
        self._suspect: _Task | None = None
        self._note_room()

    @property
    def room(self) -> int:
        return 0 if self._suspect else max(self.service.max_steps - len(self._work), 0)

    def accept(self, lock: str, grant: _json.Object) -> _Task:
        """Works on a grant. The task gives what went wrong, for a daemon that has prompted it."""
        held = Held(lock, grant, self._saves)
        others = list(self._work.values()) if held.alone else []
        task = asyncio.create_task(self._run(held, self._suspect, others))
        task.add_done_callback(lambda _: self._forget(lock))
        self.locks[lock] = True
        self._work[lock] = (held, task)
        if held.alone and not self._suspect:
            self._suspect = task
        self._note_room()
        return task

    async def drain(self, timeout: float) -> None:
        """Lets running steps end, and leaves the store."""
        self.is_closing = True
        try:
            work = list(self._work.values())
            log.info("shutting down, with %d instances running", len(work))
            self._stop_intake()
            if not await _have_ended(work, timeout):
                log.warning("the shutdown timeout has passed, so the running steps are canceled")
        finally:
            try:
                await self._stop_work()
                await self.connection.request("DELETE", f"/v1/owners/{self.lease.owner}", patience=0, timeout=5)
            except ApiError as error:
                log.warning("the host's locks stay until its lease ends: %s", error)
            finally:
                await self.connection.close()

    async def abort(self) -> None:
        """Stops everything, and tells nobody."""
        self.is_closing = True
        self._stop_intake()
        await self._stop_work()
        await self.connection.close()

    def _stop_intake(self) -> None:
        for task in self.intake:
            task.cancel()

    async def _stop_work(self) -> None:
        tasks = [task for _, task in self._work.values()]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*self.intake, return_exceptions=True)
        if tasks:
            # A step that ignores its cancellation must not hold up the end.
            await asyncio.wait(tasks, timeout=1)
        await self._saves.close()
        await self.lease.stop()
        self._steps.close()

    async def _run(self, held: Held, suspect: _Task | None, others: list[_Work]) -> ApiError | None:
        definition = self.service.definitions.get(held.workflow)
        if definition is None:
            return await self._give_back(held, "unknown-workflow", f"this host has no workflow {held.workflow!r}")
        if held.instance["version"] > definition.version:
            return await self._give_back(held, "too-new", f"a newer version has saved {held}")
        if held.alone:
            # A suspect that only waited here would be blamed for the other's crash.
            if suspect or not await _have_ended(others, _ALONE_SECONDS):
                return await self._give_back(held, "locked", f"{held} must run alone, and the host is busy")
        elif suspect:
            await asyncio.wait([suspect])
        try:
            try:
                failure = await definition.run(held, self._steps)
            except ApiError:
                raise
            except Exception as error:
                log.exception("%s has faulted", held)
                failure = describe(error)
                report = {"procedure": {"status": "faulted", "error": failure}}
                await held.save(report if held.grant["do"] == "procedure" else {"fault": failure})
        except ApiError as error:
            log.warning("a step of %s was not saved: %s", held, error)
            return error
        if failure is None or held.grant["do"] != "cancel":
            return None
        # The daemon would take these three codes for the store's own.
        prefix = "workflow-" if failure["code"] in ("locked", "too-new", "finished") else ""
        return ApiError(prefix + failure["code"], failure["message"], 422)

    async def _give_back(self, held: Held, code: str, message: str) -> ApiError:
        # A release would reject a cancel. Left out of the renewals, its lock is freed after a lease.
        if held.grant["do"] != "cancel":
            held.is_ending = True
            with contextlib.suppress(ApiError):
                await self.connection.request("DELETE", f"/v1/locks/{held.lock}", patience=0)
        return ApiError(code, message, 409)

    def _forget(self, lock: str) -> None:
        _, task = self._work.pop(lock)
        del self.locks[lock]
        if task is self._suspect:
            self._suspect = None
        self._note_room()

    def _note_room(self) -> None:
        now, before = (self.has_room, self.is_full) if self.room else (self.is_full, self.has_room)
        now.set()
        before.clear()

    def _renewed(self, lost: list[str], wanted: list[str]) -> None:
        for lock in lost:
            if (work := self._work.get(lock)) and not work[0].is_ending and not work[1].cancelling():
                log.info("the lock of %s is gone, so its steps are canceled", work[0])
                work[1].cancel()
        for lock in wanted:
            if work := self._work.get(lock):
                work[0].set_wanted()


async def _have_ended(work: list[_Work], timeout: float) -> bool:
    for held, _ in work:
        held.set_must_yield()
    return not work or not (await asyncio.wait([task for _, task in work], timeout=timeout))[1]
