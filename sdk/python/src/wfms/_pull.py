"""Asks the daemon for work."""

import asyncio
import math

from . import _json
from ._errors import ApiError, log
from ._runtime import Runtime

_WAIT_SECONDS = 20
_MOST_ROOM = 1000


def start_pulling(runtime: Runtime) -> None:
    # A full host still has to pull for its commands. That is a second request, since one that is given up when room
    # comes free might lose a grant.
    runtime.intake += [asyncio.create_task(_pull(runtime, for_steps=for_steps)) for for_steps in (True, False)]


async def _pull(runtime: Runtime, *, for_steps: bool) -> None:
    service, pause = runtime.service, 0.0
    fields: _json.Object = {
        "site": service.site,
        "path": service.path,
        "workflows": {name: definition.version for name, definition in service.definitions.items()},
        "wait": f"{_WAIT_SECONDS}s",
    } | _json.given(procedures=service.procedures or None)
    while True:
        await (runtime.has_room if for_steps else runtime.is_full).wait()
        room = min(runtime.room, _MOST_ROOM) if for_steps else 0
        if for_steps and not room:
            continue
        body = _json.record(fields | {"owner": runtime.lease.owner, "room": room})
        try:
            answer = await runtime.connection.request("POST", "/v1/pull", body, patience=math.inf, wait=_WAIT_SECONDS)
            for grant in answer["steps"]:
                runtime.accept(grant["lock"], grant)
            # A daemon that is draining answers at once, with nothing.
            pause = 0 if answer["steps"] else 0.02
        except Exception as error:
            if isinstance(error, ApiError) and error.code in ("not-found", "lock-lost"):
                runtime.lease.renew_now()
            else:
                log.error("the host cannot pull: %s", error)
            pause = min(2 * pause + 0.05, 5)
        if pause:
            await asyncio.sleep(pause)
