"""An instance under this host's lock, and what a host can do with one."""

import asyncio
from collections.abc import Callable
from typing import Protocol

from . import _json
from ._saves import Saves
from ._steps import Steps


class Held:
    def __init__(self, lock: str, grant: _json.Object, saves: Saves) -> None:
        self.lock = lock
        self.grant = grant
        self.instance: _json.Object = grant["instance"]
        self.id: str = self.instance["id"]
        self.workflow: str = self.instance["workflow"]
        self.fence: int = grant["fence"]
        self.traceparent: str | None = grant.get("traceparent")
        self.alone: bool = grant.get("alone", False)
        self.wanted = False
        """Somebody waits for the lock."""
        self.must_yield = False
        """The host needs the instance to start no further step."""
        self.on_change: Callable[[], None] | None = None
        """Called when one of those two has been set."""
        self.is_ending = False
        """Its last save is on its way, so a renewal may find the lock gone."""
        self._saves = saves

    def __str__(self) -> str:
        return f"{self.workflow} {self.id}"

    def set_wanted(self) -> None:
        self.wanted = True
        if self.on_change:
            self.on_change()

    def set_must_yield(self) -> None:
        self.must_yield = True
        if self.on_change:
            self.on_change()

    def save(self, fields: _json.Object, written: dict[str, bytes] | None = None) -> asyncio.Future[_json.Object]:
        head = {"lock": self.lock, "instance": self.id, "fence": self.fence}
        return self._saves.send(self.lock, _json.record(head | fields, written))


class Definition(Protocol):
    """A state machine or a procedure."""

    version: int
    is_procedure: bool

    def prepare(self) -> object:
        """Reads the annotations, so that a bad one stops the host at its start."""

    async def run(self, held: Held, steps: Steps) -> _json.Object | None:
        """Does what the grant says and saves it. Returns the failure of a state machine's step."""
