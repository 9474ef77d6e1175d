"""What the daemon tells of instances. Fields that are not named here are kept as attributes too."""

from datetime import datetime
from typing import Any, Literal, TypeAlias

from pydantic import BaseModel, ConfigDict

Status: TypeAlias = Literal["active", "idle", "suspended", "faulted", "completed", "canceled", "terminated"]


class _Record(BaseModel):
    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)


class Failure(_Record):
    code: str
    message: str = ""


class Instance(_Record):
    """An instance. In a list, and for a viewer, it has neither `state` nor `result`."""

    id: str
    workflow: str
    site: str
    path: str
    version: int
    status: Status
    keys: list[str]
    properties: dict[str, Any]
    timers: dict[str, datetime]
    waiting_for: list[str]
    created_at: datetime
    updated_at: datetime
    parent: str | None = None
    fault: Failure | None = None
    reason: str | None = None
    why: str | None = None
    state: Any = None
    result: Any = None


class Child(_Record):
    """A child that has ended."""

    id: str | None = None
    workflow: str
    key: str | None = None
    status: Literal["completed", "canceled", "terminated", "deleted", "rejected"]
    result: Any = None


class JournalEntry(_Record):
    """A step, a command or a repair in an instance's journal."""

    number: int
    at: datetime
    trigger: str
    outcome: str
    status: Status
    name: str | None = None
    failure: Failure | None = None
    stack: str | None = None
    trace_id: str | None = None
    input: Any = None
    state: Any = None


class DeadLetter(_Record):
    """A message that was not handled. `id` is its number in the inbox."""

    id: int
    failure: Failure
    why: str
    posted_at: datetime
    workflow: str | None = None
    key: str | None = None
    instance: str | None = None
    message_id: str | None = None
    message: Any = None
