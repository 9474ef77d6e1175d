"""Runs one step of a state machine: reads the state, calls a handler, and saves how it ended."""

import contextlib
from typing import Any

from . import _json, _types
from ._context import Context
from ._errors import ApiError, Fault, Reject, Retry, describe, log
from ._held import Held
from ._records import Child
from ._steps import StepInfo, Steps, is_interruption
from ._tracing import StepSpan


class Machine:
    is_procedure = False

    def __init__(self, cls: type[Any], version: int, journal_data: bool) -> None:
        if not callable(getattr(cls, "on_message", None)):
            raise TypeError(f"{cls.__name__} needs a method on_message(self, cx, message)")
        self.version = version
        self._class = cls
        self._always: _json.Object = {} if journal_data else {"journal_data": False}
        self._adapters: tuple[_types.Adapter, _types.Adapter] | None = None

    def prepare(self) -> tuple[_types.Adapter, _types.Adapter]:
        """The types of the state and the message. They are read at the start, when forward references exist."""
        if self._adapters is None:
            self._adapters = _types.adapter_for(self._class), _types.parameter_adapter(self._class.on_message, 2)
        return self._adapters

    async def run(self, held: Held, steps: Steps) -> _json.Object | None:
        span, failure = StepSpan(held.workflow, held.id, held.grant["do"], held.traceparent), None
        # A cancel gets through to a host that is full.
        async with contextlib.nullcontext() if held.grant["do"] == "cancel" else steps:
            try:
                with span:
                    fields, written = await self._step(held, steps, span.traceparent or held.traceparent)
            except BaseException as error:
                if is_interruption(error):
                    raise
                failure = describe(error)
                fields, written = _ending(held, error, failure), {}
        held.is_ending = True
        await held.save(fields | self._always | _json.given(traceparent=span.traceparent), written)
        return failure

    async def _step(self, held: Held, steps: Steps, traceparent: str | None) -> tuple[_json.Object, dict[str, bytes]]:
        state_type, message_type = self.prepare()
        grant, do = held.grant, held.grant["do"]
        state, cx = self._load(held.instance, state_type), Context(held)
        cx._traceparent = traceparent
        args: tuple[Any, ...] = ()
        if do == "message":
            args = (_types.read(grant.get("message"), message_type, "the message", "bad-message", Reject),)
        elif do == "timer":
            args = (grant["timer"],)
        elif do == "child":
            args = (Child.model_validate(grant["child"]),)
        reply = None
        if handler := getattr(state, f"on_{do}", None):
            reply = await steps.call(StepInfo(held.id, do, cx.retries + 1, traceparent), handler, (cx, *args))
        elif do not in ("child", "cancel"):
            raise Fault("no-handler", f"{self._class.__name__} has no method on_{do}")
        fields, written = cx._changes()
        written["state"] = _types.write(state, "the state", "bad-state", state_type)
        # Python does not check assignments, and a state that cannot be read would replace the last good one.
        _types.check(written["state"], state_type, "the new state", "bad-state")
        if do == "message":
            written["reply"] = _types.write(reply, "the reply", "bad-reply")
        return fields | {"version": self.version}, written

    def _load(self, instance: _json.Object, state_type: _types.Adapter) -> Any:
        data = instance.get("state")
        if data is None:
            return _types.read({}, state_type, "the first state, made of the fields' defaults,", "bad-state")
        if upgrade := getattr(self._class, "upgrade", None):
            for version in range(instance["version"], self.version):
                try:
                    data = upgrade(version, data)
                except Exception as error:
                    raise Fault("upgrade-failed", f"the upgrade from version {version} failed: {error!r}") from error
        return _types.read(data, state_type, "the state", "bad-state")


def _ending(held: Held, error: BaseException, failure: _json.Object) -> _json.Object:
    step = held.grant["do"]
    if isinstance(error, Reject):
        log.info("%s rejects its %s: %s", held, step, error)
        return {"reject": failure}
    if isinstance(error, Retry) or (isinstance(error, ApiError) and error.code == "unavailable"):
        log.warning("the %s step of %s asks for a retry: %s", step, held, error)
        return {"retry": {**failure, **(error.policy if isinstance(error, Retry) else {})}}
    log.error("the %s step of %s has faulted", step, held, exc_info=error)
    return {"fault": failure}
