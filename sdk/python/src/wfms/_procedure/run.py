"""One run of a procedure under a lock: hands over results, starts steps, and reports, until the engine lets go."""

import asyncio
import contextvars
from collections.abc import Coroutine, Iterable
from typing import Any

from .. import _json, _types
from .._context import BaseContext
from .._errors import Fault, Reject, StepError, describe, log
from .._held import Held
from .._steps import Steps
from .attempts import Attempts
from .scheduler import Outcome, Scheduler
from .waits import Pause, Results, Sending, Step, Wait

# What does not fit goes into the next report, which keeps each below the daemon's limits.
_REPORT_BYTES = 400_000


class Run:
    """Works in callbacks and not in a task, so that `asyncio.timeout` in a procedure finds no task to cancel."""

    def __init__(self, held: Held, steps: Steps, always: _json.Object) -> None:
        state = held.instance.get("state") or {}
        self.scheduler = Scheduler(Results(), self._on_wait, self._on_drop)
        self.scheduler.results.add(state.get("results", {}))
        self._held, self._always = held, always
        self._loop, self._context = asyncio.get_running_loop(), contextvars.copy_context()
        self._ended: asyncio.Future[None] = self._loop.create_future()
        self._attempts = Attempts(held, steps, self._wake)
        self._cx: BaseContext | None = None
        self._waiting: _json.Object = state.get("waiting", {})
        self._steps: dict[str, Step] = {}
        self._unstarted: dict[str, Step] = {}
        self._pauses: dict[str, _json.Object] = {}
        self._unsent: dict[str, Sending] = {}
        self._reported_steps: list[str] = []
        self._reported_waits: set[str] = set()
        self._reported_drops: list[str] = []
        self._reported_status = "running"
        self._receipt: asyncio.Future[_json.Object] | None = None
        self._again: asyncio.TimerHandle | None = None
        self._is_due = self._is_awake = self._is_stopping = False

    async def drive(self, function: Coroutine[Any, Any, Any], cx: BaseContext | None) -> None:
        self._cx, self._held.on_change = cx, self._wake
        self.scheduler.start(function)
        self._wake()
        try:
            await self._ended
        finally:
            self._held.on_change = None
            for pending in (self._ended, self._receipt, self._again):
                if pending:
                    pending.cancel()
            self._attempts.cancel_all()
            self._context.run(self.scheduler.close)

    def _on_wait(self, wait: Wait) -> None:
        if isinstance(wait, Step):
            self._steps[wait.name] = self._unstarted[wait.name] = wait
        elif isinstance(wait, Pause):
            self._pauses[wait.name] = wait.entry
        elif isinstance(wait, Sending):
            self._unsent[wait.name] = wait

    def _on_drop(self, wait: Wait, lost: bool) -> None:
        self._forget(wait.name)
        if not self._ended.done():
            self._attempts.give_up(wait.name, lost=lost)

    def _forget(self, name: str) -> None:
        for waits in (self._steps, self._unstarted, self._pauses, self._unsent):
            waits.pop(name, None)

    def _wake(self, _: object = None) -> None:
        if not self._is_awake:
            self._is_awake = True
            self._loop.call_soon(self._turn, context=self._context)

    def _on_time(self) -> None:
        self._is_due = True
        self._wake()

    def _turn(self) -> None:
        self._is_awake = False
        if self._ended.done():
            return
        try:
            if self._held.must_yield:
                self._stop()
            if self._receipt:
                if not self._receipt.done():
                    return
                if self._take_reply(self._receipt.result()):
                    return self._ended.set_result(None)
            self.scheduler.advance()
            self._start_steps()
            self._report()
        except Exception as error:
            self._ended.set_exception(error)

    def _stop(self) -> None:
        self._is_stopping = True
        self._unstarted |= self._attempts.take_back_queued()

    def _take_reply(self, receipt: _json.Object) -> bool:
        reply = receipt["procedure"]
        if reply.get("released"):
            return True
        self._receipt, self._held.fence, self._waiting = None, receipt["fence"], reply.get("waiting", {})
        for name in self.scheduler.results.add(reply.get("results", {})):
            self._forget(name)
            self.scheduler.notice(name)
        # Those that got no result are to be tried again.
        self._unstarted |= {name: self._steps[name] for name in self._reported_steps if name in self._steps}
        if reply.get("stop"):
            self._stop()
        if (again := reply.get("again_ms")) is not None:
            self._again = self._loop.call_later(again / 1000, self._on_time)
        return False

    def _startable(self) -> list[Step]:
        return [step for name, step in self._unstarted.items() if "until" not in self._waiting.get(name, ())]

    def _start_steps(self) -> None:
        if self._is_stopping:
            return
        for step in self._startable():
            del self._unstarted[step.name]
            self._attempts.start(step, self._waiting.get(step.name, {}).get("attempts", 0))
            # A suspect gives the host back after the steps that it begins with.
            self._is_stopping = self._held.alone

    def _status(self) -> str:
        attempts, outcome = self._attempts, self.scheduler.outcome
        if attempts.running or self._unsent:
            return "running"
        if attempts.ended:
            fits = sum(map(len, attempts.ended.values())) <= _REPORT_BYTES
            return "yielded" if self._is_stopping and fits and not outcome else "running"
        if outcome:
            return "done"
        # After `idle` the engine may keep the lock for a short wait, for which a stopping host has no time.
        return "yielded" if self._is_stopping and (self._reported_status == "idle" or self._startable()) else "idle"

    def _report(self) -> None:
        held, attempts, outcome = self._held, self._attempts, self.scheduler.outcome
        status = self._status()
        waits = self._pauses | {name: {"name": name} for name in self._waiting if name in self._steps}
        # After a failure nothing is dropped, so that a resume finds its deadlines and counts as they were.
        has_failed = outcome is not None and outcome.error is not None
        dropped = [name for name in self._waiting if name in self.scheduler.asked and name not in waits]
        dropped = [] if has_failed else dropped
        labels = self._cx._take_labels() if self._cx else {}
        has_entries = bool(attempts.ended or self._unsent or labels)
        has_new_waits = not self._reported_waits.issuperset(waits) or dropped not in ([], self._reported_drops)
        is_blocked = status != "running" and (status != self._reported_status or not self._again)
        if not (has_entries or has_new_waits or is_blocked or self._is_due or held.wanted):
            return
        fields: _json.Object = _json.given(status=status, waits=list(waits.values()) or None, dropped=dropped or None)
        written = self._take_entries()
        if outcome and status == "done":
            fields |= self._conclude(outcome, written)
        if self._again:
            self._again.cancel()
        self._again, self._is_due, held.wanted = None, False, False
        self._reported_status, self._reported_waits, self._reported_drops = status, set(waits), dropped
        head = self._always | _json.given(traceparent=attempts.traceparent)
        self._receipt = held.save(head, labels | {"procedure": _json.record(fields, written)})
        self._receipt.add_done_callback(self._wake)

    def _take_entries(self) -> dict[str, bytes]:
        ended, unsent = self._attempts.ended, self._unsent
        self._reported_steps = _first_that_fit(ended.items())
        lists = {"steps": [ended.pop(name) for name in self._reported_steps], "posts": [], "rejects": []}
        for name in _first_that_fit((name, sending.entry) for name, sending in unsent.items()):
            sending = unsent.pop(name)
            lists[sending.field].append(sending.entry)
        return {field: _json.array(entries) for field, entries in lists.items() if entries}

    def _conclude(self, outcome: Outcome, written: dict[str, bytes]) -> _json.Object:
        error, scheduler = outcome.error, self.scheduler
        self._held.is_ending = True
        if error is None:
            for request in scheduler.unawaited:
                log.warning("%s never awaited %r, so that was not done", self._held, request)
            try:
                if self._cx:
                    written["result"] = _types.write(outcome.value, "the result", "bad-result")
                return {}
            except Fault as fault:
                error = fault
        if isinstance(error, Reject) and "input" not in scheduler.results and not scheduler.asked:
            log.info("%s rejects its input: %s", self._held, error)
            return {"status": "rejected", "error": describe(error)}
        log.error("%s has faulted", self._held, exc_info=error)
        failure = describe(error)
        if isinstance(error, StepError) and error.step:
            failure |= {"step": error.step, "stack": self._attempts.stacks.get(error.step, failure["stack"])}
        return {"status": "faulted", "error": failure}


def _first_that_fit(entries: Iterable[tuple[str, bytes]]) -> list[str]:
    names: list[str] = []
    size = 0
    for name, entry in entries:
        size += len(entry)
        if names and size > _REPORT_BYTES:
            break
        names.append(name)
    return names
