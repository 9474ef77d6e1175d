"""The control endpoint as an ASGI application, for a host that daemons call."""

import asyncio
import re
import uuid
from collections.abc import Awaitable, Callable, MutableMapping
from typing import TYPE_CHECKING, Any, TypeAlias

from . import _json
from ._errors import ApiError
from ._runtime import Runtime

if TYPE_CHECKING:
    from ._host import Host

Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]

# Only the end of the path is matched, since a proxy or a mount may add or strip a prefix.
_ROUTE = re.compile(r"/_control(?:/([^/]+)/(run|suspend|resume|cancel|terminate))?$")
# Well within the daemon's wait for an answer.
_ANSWER_SECONDS = 20


class ControlApp:
    def __init__(self, host: "Host") -> None:
        self._host = host

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._live(receive, send)
        elif scope["type"] == "http":
            # The body says nothing that the store does not. It is read so that the connection can be used again.
            while (await receive()).get("more_body"):
                pass
            status, headers, body = 204, [], b""
            if error := await self._answer(scope["method"], scope["path"]):
                status, headers = error.status, [(b"content-type", b"application/problem+json")]
                body = _json.record({"status": status, "code": error.code, "detail": error.message})
            await send({"type": "http.response.start", "status": status, "headers": headers})
            await send({"type": "http.response.body", "body": body})

    async def _live(self, receive: Receive, send: Send) -> None:
        await receive()
        try:
            await self._host.start(pull=False)
        except Exception as error:
            await send({"type": "lifespan.startup.failed", "message": str(error)})
            return
        try:
            await send({"type": "lifespan.startup.complete"})
            await receive()
        finally:
            await self._host.stop()
        await send({"type": "lifespan.shutdown.complete"})

    async def _answer(self, method: str, path: str) -> ApiError | None:
        route, runtime = _ROUTE.search(path), self._host._runtime
        if route is None:
            return ApiError("not-found", "there is no such route", 404)
        instance, action = route.groups()
        if method != ("POST" if instance else "GET"):
            return ApiError("invalid", f"this route does not take {method}", 405)
        if runtime is None or runtime.is_closing:
            return ApiError("unavailable", "the host is not running")
        try:
            return await _prompt(runtime, instance, action) if instance else None
        except ApiError as error:
            return error


async def _prompt(runtime: Runtime, instance: str, action: str) -> ApiError | None:
    if action == "run" and not runtime.room:
        return ApiError("locked", "the host runs its max_steps steps already", 409)
    service, lock = runtime.service, str(uuid.uuid4())
    request = _json.given(
        owner=runtime.lease.owner, instance=instance, site=service.site, procedures=service.procedures or None
    ) | ({"for": "run", "inbox": True} if action == "run" else {"for": "control"})
    runtime.locks[lock] = False
    task = None
    try:
        grant = await runtime.connection.request("PUT", f"/v1/locks/{lock}", _json.record(request), patience=10)
        if grant["do"] == "nothing":
            return None
        if runtime.is_closing:
            return ApiError("unavailable", "the host is shutting down")
        task = runtime.accept(lock, grant)
    finally:
        if task is None:
            del runtime.locks[lock]
    if grant["do"] == "procedure":
        return None
    # The work goes on if the daemon hangs up, and `locked` costs its command no attempt.
    if not (await asyncio.wait([task], timeout=_ANSWER_SECONDS))[0]:
        return ApiError("locked", f"instance {instance} is still running", 409)
    return ApiError("lock-lost", "the step was canceled", 409) if task.cancelled() else task.result()
