"""Durable procedures and state machines on wfms."""

from ._blocking import BlockingClient
from ._client import Client
from ._context import Context
from ._errors import ApiError, Error, Fault, Reject, Retry, StepError
from ._host import Host
from ._post import Post
from ._procedure.context import ProcedureContext
from ._procedure.scheduler import Request
from ._records import Child, DeadLetter, Instance, JournalEntry
from ._steps import StepInfo, current_step
from ._time import Duration, When

__all__ = [
    "ApiError",
    "BlockingClient",
    "Child",
    "Client",
    "Context",
    "DeadLetter",
    "Duration",
    "Error",
    "Fault",
    "Host",
    "Instance",
    "JournalEntry",
    "Post",
    "ProcedureContext",
    "Reject",
    "Request",
    "Retry",
    "StepError",
    "StepInfo",
    "When",
    "current_step",
]
