"""Begins a procedure's run: from its input, or with its undos if it is being canceled."""

import inspect
from collections.abc import Callable, Coroutine
from typing import Any

from .. import _json, _types
from .._errors import Fault, Reject
from .._held import Held
from .._steps import Steps
from . import requests
from .context import ProcedureContext
from .run import Run
from .scheduler import Request, Scheduler
from .waits import Step


class Procedure:
    is_procedure = True

    def __init__(self, function: Callable[..., Coroutine[Any, Any, Any]], version: int, journal_data: bool) -> None:
        parameters = len(inspect.signature(function).parameters)
        if not inspect.iscoroutinefunction(function) or not parameters:
            raise TypeError(f"a procedure is an `async def` that takes cx and its input, which {function!r} is not")
        self.version = version
        self._function = function
        self._takes_input = parameters > 1
        self._always: _json.Object = {"version": version} | ({} if journal_data else {"journal_data": False})
        self._input_type: _types.Adapter | None = None

    def prepare(self) -> _types.Adapter:
        if self._input_type is None:
            self._input_type = _types.parameter_adapter(self._function, 1)
        return self._input_type

    async def run(self, held: Held, steps: Steps) -> None:
        if held.grant["do"] != "procedure":
            raise Fault("bad-state", f"{held.workflow} is a procedure here, but the instance is a state machine's")
        run = Run(held, steps, self._always)
        if "canceling" not in (held.instance.get("state") or ()):
            cx = ProcedureContext(held, run.scheduler)
            return await run.drive(self._call(cx, held), cx)
        # The function only gets its recorded results, to name its undos. Nobody hears what else it waits for.
        replay = Scheduler(run.scheduler.results, lambda wait: None, lambda wait, lost: None)
        cx = ProcedureContext(held, replay)
        try:
            await run.drive(self._cancel(cx, held, run.scheduler), None)
        finally:
            replay.close()

    async def _call(self, cx: ProcedureContext, held: Held) -> Any:
        if not self._takes_input:
            return await self._function(cx)
        results = cx._scheduler.results
        if "input" in results:
            value = _types.read(results["input"].get("value"), self.prepare(), "the recorded input", "bad-state")
        else:
            value = _types.read(held.grant.get("input"), self.prepare(), "the input", "bad-message", Reject)
        return await self._function(cx, value)

    async def _cancel(self, cx: ProcedureContext, held: Held, scheduler: Scheduler) -> None:
        replay, results = cx._scheduler, scheduler.results
        replay.start(self._call(cx, held))
        replay.advance()
        finished = [name for name in results if name.startswith("step:") and results[name].get("error") is None]
        for name in finished:
            if results[name].get("undo") and name not in replay.asked and _undo_name(name) not in results:
                cause = replay.outcome.error if replay.outcome else None
                raise Fault("undo-unreachable", f"the code no longer reaches {name}, which has an undo") from cause
        for name in reversed(finished):
            if (step := cx._undoable.get(name)) and step.undo:
                args = (requests.value_of(step, results[name]),)
                undo = Step(_undo_name(name), step.undo, args, _json.ANY, step.timeout, step.policy, None)
                await Request(scheduler, "undo", requests.step(scheduler, undo, {}))


def _undo_name(step_name: str) -> str:
    return "undo:" + step_name.removeprefix("step:")
