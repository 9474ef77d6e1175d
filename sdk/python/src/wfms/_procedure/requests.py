"""Each request as the waits that it is made of, and the value that it makes of their results."""

from collections.abc import Awaitable, Generator, Sequence
from typing import Any, TypeAlias

from .. import _json, _types
from .._errors import Reject, StepError, describe
from .scheduler import Fork, Scheduler
from .waits import Pause, Sending, Step, Wait

Body: TypeAlias = Generator[Wait | Fork, Any, Any]


def step(scheduler: Scheduler, wait: Step, undoable: dict[str, Step]) -> Body:
    wait.name = scheduler.name(wait.name)
    if wait.undo:
        undoable[wait.name] = wait
    return value_of(wait, (yield wait))


def value_of(wait: Step, result: _json.Object) -> Any:
    if (failure := result.get("error")) is not None:
        error = StepError(failure["code"], failure.get("message", ""))
        error.step = wait.name
        raise error
    return _types.read(result.get("value"), wait.returns, f"the result of {wait.name}", "bad-result")


def sleep(scheduler: Scheduler, name: str, until: str) -> Body:
    name = scheduler.name(f"sleep:{name}")
    yield Pause(name, {"name": name, "until": until})


def receive(scheduler: Scheduler, message_name: str, until: str | None, adapter: _types.Adapter) -> Body:
    while True:
        name = scheduler.name(f"receive:{message_name}")
        result = yield Pause(name, _json.given(name=name, message=message_name, until=until))
        if result.get("timed_out"):
            return None
        # A patch may give the value itself.
        message = (scheduler.results[result["from"]] if "from" in result else result).get("value")
        reject, entry = f"reject:{name}", b""
        # A dead letter stays one, even if newer code could read it.
        if reject not in scheduler.results:
            try:
                return _types.read(message, adapter, "the message", "bad-message", Reject)
            except Reject as error:
                failure = {"code": error.code, "message": describe(error)["message"]}
                entry = _json.record({"name": reject, "error": failure}, {"message": _json.write(message)})
        yield Sending(reject, "rejects", entry)
        until = result.get("until", until)


def post(scheduler: Scheduler, name: str, body: bytes) -> Body:
    yield _posting(scheduler.name(f"post:{name}"), body)


def child(scheduler: Scheduler, name: str, body: bytes, adapter: _types.Adapter) -> Body:
    name = scheduler.name(f"child:{name}")
    started = yield _posting(name, body)
    ended = (yield Wait(f"ended:{started['value']}"))["value"]
    status, result = ended["status"], ended.get("result")
    if status != "completed":
        cause = f": {result.get('message')}" if status == "rejected" and isinstance(result, dict) else ""
        raise StepError(f"child-{status}", f"{name} was {status}{cause}")
    return _types.read(result, adapter, f"the result of {name}", "bad-result")


def fork(branches: Sequence[Awaitable[Any]], *, is_race: bool) -> Body:
    return (yield Fork(branches, is_race)) if branches else ()


def _posting(name: str, body: bytes) -> Sending:
    return Sending(name, "posts", _json.record({"name": name}, {"post": body}))
