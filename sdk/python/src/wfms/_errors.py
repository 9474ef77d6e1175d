"""The errors that workflows raise and catch, and how any exception is told to the engine."""

import logging
import traceback
from collections.abc import Mapping
from types import MappingProxyType
from typing import Any

from ._time import Duration, span

log = logging.getLogger("wfms")

_MESSAGE_CHARACTERS = 4096
_STACK_CHARACTERS = 4000


class Error(Exception):
    """An error with a `code`, by which operators filter and procedures tell one failure from another."""

    # For a subclass that does not call `__init__`.
    code, message = "error", ""

    def __init__(self, code: str, message: str = "") -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return f"{self.code}: {self.message}" if self.message else self.code


class Reject(Error):
    """Refuses a message, a cancel or a procedure's input. In a procedure's step it ends the attempts."""


class Fault(Error):
    """Stops the instance until an operator resumes it, as any other exception does, but with a code of its own."""


class Retry(Error):
    """Has the step tried again: by default for ever, after 1 s, doubling up to 60 s."""

    policy: Mapping[str, Any] = MappingProxyType({})

    def __init__(
        self, code: str, message: str = "", *, after: Duration | None = None, max_attempts: int | None = None
    ) -> None:
        super().__init__(code, message)
        self.policy = retry_policy(max_attempts, after)


class StepError(Error):
    """Raised in a procedure by a step that has failed for good, or by a child that did not complete."""

    step: str | None = None
    """The step's full name, such as `step:pay#2`."""


class ApiError(Error):
    """A refusal by the daemon, or `unavailable` if none answers."""

    def __init__(self, code: str, message: str = "", status: int = 503) -> None:
        super().__init__(code, message)
        self.status = status


def retry_policy(attempts: int | None, after: Duration | None) -> dict[str, Any]:
    policy: dict[str, Any] = {}
    if attempts is not None:
        if type(attempts) is not int or attempts < 1:
            raise ValueError(f"the number of attempts must be a whole number from 1, not {attempts!r}")
        policy["max_attempts"] = attempts
    if after is not None:
        policy["after"] = span(after)
    return policy


def describe(error: BaseException) -> dict[str, str]:
    """The `code`, `message` and `stack` of a failure."""
    if isinstance(error, Error):
        code, message = str(error.code), str(error.message)
    else:
        code, message = "error", "".join(traceback.format_exception_only(error)).strip()
    # The end of a traceback says the most.
    stack = "".join(traceback.format_exception(error))[-_STACK_CHARACTERS:]
    return {"code": _storable(code), "message": _storable(message[:_MESSAGE_CHARACTERS]), "stack": _storable(stack)}


def _storable(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "?")
