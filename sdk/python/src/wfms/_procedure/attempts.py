"""Runs the steps that a procedure waits for, and keeps how they ended until that is reported."""

import asyncio
import time
from collections.abc import Callable

from .. import _json, _types
from .._errors import Fault, Reject, Retry, describe, log
from .._held import Held
from .._steps import StepInfo, Steps
from .._tracing import StepSpan
from .waits import Step


class Attempts:
    def __init__(self, held: Held, steps: Steps, on_end: Callable[[], None]) -> None:
        self.running: dict[str, asyncio.Task[None]] = {}
        """Also those that wait for a place among `max_steps`."""
        self.ended: dict[str, bytes] = {}
        """Their entries in a report's `steps`."""
        self.stacks: dict[str, str] = {}
        """Where steps failed, which their recorded results do not say."""
        self.traceparent: str | None = None
        """The span of the last to end."""
        self._held, self._steps, self._on_end = held, steps, on_end
        self._queued: dict[str, Step] = {}

    def start(self, step: Step, failed: int) -> None:
        self._queued[step.name] = step
        self.running[step.name] = asyncio.create_task(self._attempt(step, failed))

    def give_up(self, name: str, *, lost: bool) -> None:
        """A step that has begun is stopped only if it has lost a race."""
        if self._queued.pop(name, None) or lost:
            self.ended.pop(name, None)
            if task := self.running.pop(name, None):
                task.cancel()

    def take_back_queued(self) -> dict[str, Step]:
        queued, self._queued = self._queued, {}
        for name in queued:
            self.running.pop(name).cancel()
        return queued

    def cancel_all(self) -> None:
        for task in self.running.values():
            task.cancel()
        self.running.clear()

    async def _attempt(self, step: Step, failed: int) -> None:
        held, name = self._held, step.name
        # The count is left out, so that a loop's spans share a name.
        span = StepSpan(held.workflow, held.id, name.partition("#")[0], held.traceparent)
        async with self._steps:
            del self._queued[name]
            fields: _json.Object = {"name": name}
            written, began = {}, time.perf_counter()
            try:
                with span:
                    info = StepInfo(held.id, name, failed + 1, span.traceparent or held.traceparent)
                    value = await self._steps.call(info, step.function, step.args, step.timeout)
                    if not name.startswith("undo:"):
                        written["value"] = _write(step, value)
                if step.undo:
                    fields["undo"] = True
            except BaseException as error:
                if name not in self.running:
                    return
                if isinstance(error, KeyboardInterrupt | GeneratorExit):
                    raise
                fields |= _failure(step, error)
                self.stacks[name] = fields["error"]["stack"]
                log.warning("attempt %d at %s of %s has failed", failed + 1, name, held, exc_info=error)
        # A step that was stopped may have ignored that.
        if self.running.pop(name, None):
            fields["ms"] = round((time.perf_counter() - began) * 1000, 3)
            self.ended[name] = _json.record(fields, written)
            self.traceparent = span.traceparent
            self._on_end()


def _write(step: Step, value: object) -> bytes:
    try:
        return _types.write(value, f"the result of {step.name}", "bad-result", step.returns)
    except Fault as fault:
        # Another attempt would only repeat the step's effect.
        raise Reject(fault.code, fault.message) from None


def _failure(step: Step, error: BaseException) -> _json.Object:
    fields: _json.Object = {"error": describe(error)}
    if isinstance(error, Retry):
        fields["retry"] = {**step.policy, **error.policy}
    elif "max_attempts" in step.policy and not isinstance(error, Reject):
        fields["retry"] = step.policy
    return fields
