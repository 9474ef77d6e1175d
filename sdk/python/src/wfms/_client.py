"""Posts to, finds and controls instances."""

import asyncio
import builtins
import math
import time
import uuid
from collections.abc import Iterable, Sequence
from datetime import datetime
from typing import Any, Self, TypeAlias, Unpack

from . import _json, _types
from ._address import find_address
from ._connection import Connection
from ._errors import ApiError, Error
from ._post import Post, PostOptions, StartingPostOptions, target, write_post
from ._records import DeadLetter, Instance, JournalEntry
from ._time import Duration, milliseconds, moment, seconds
from ._tracing import current_traceparent

Filter: TypeAlias = str | int | bool | datetime | Sequence[str] | None

_POLL_SECONDS = 60
_PAGE = 1000


class Client:
    """An instance is named by `to` and `key`: a workflow and one of its keys, or the instance's id alone.

    `url` and `token` are found as for `Host`. With `site`, keys are looked up there. A request that is safe to repeat
    waits for a daemon for `retry_for`. Posts and results need the role `client`, `host` or `operator`, and the rest
    `operator`, or `viewer` for reading.
    """

    def __init__(
        self, *, url: str | None = None, token: str | None = None, site: str | None = None, retry_for: Duration = "30s"
    ) -> None:
        self._url, self._token, self._site = url, token, site
        self._patience = seconds(retry_for)
        self._connections: dict[asyncio.AbstractEventLoop, Connection] = {}

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        """Closes the connections of this event loop. A later call opens new ones."""
        if connection := self._connections.pop(asyncio.get_running_loop(), None):
            await connection.close()

    async def post(self, to: str, key: str | None, message: Any = None, **options: Unpack[StartingPostOptions]) -> int:
        """Returns once the message is durable, with its number in the inbox. The arguments are those of `Post`."""
        answer = await self._request("POST", "/v1/messages", self._write(Post(to, key, message, **options)))
        return int(answer["posted"][0])

    async def post_all(self, posts: Iterable[Post]) -> builtins.list[int]:
        """Posts all in one commit, or none."""
        bodies = [self._write(post) for post in posts]
        return list((await self._request("POST", "/v1/messages", _json.array(bodies)))["posted"]) if bodies else []

    async def start(self, workflow: str, key: str, input: Any = None, **options: Unpack[PostOptions]) -> int:
        """Posts a message that creates the instance if need be. It is a procedure's input."""
        return await self.post(workflow, key, input, start=True, **options)

    async def call(
        self,
        to: str,
        key: str | None,
        message: Any = None,
        *,
        type: Any = Any,
        timeout: Duration = "30s",
        **options: Unpack[StartingPostOptions],
    ) -> Any:
        """Posts, and gives the state machine's reply as a `type`. After `timeout` the message stays in the inbox."""
        post, deadline = Post(to, key, message, **options), time.monotonic() + seconds(timeout)
        message_id = uuid.uuid4().hex
        while True:
            wait = _wait(deadline)
            body = self._write(post, message_id, wait=milliseconds(wait))
            answer = await self._request("POST", "/v1/messages", body, wait=wait)
            if "reply" in answer:
                return _types.read(answer["reply"], _types.adapter_for(type), "the reply", "bad-reply", Error)
            await _before_asking_again(
                deadline, f"there is no reply after {timeout}; the message is still in the inbox"
            )

    async def result(self, to: str, key: str | None = None, *, type: Any = Any, timeout: Duration | None = None) -> Any:
        """Waits for the instance's result, as a `type`. If it is `canceled` or `terminated`, that is the error's code.

        An instance that is faulted has not finished, so the wait goes on.
        """
        deadline = math.inf if timeout is None else time.monotonic() + seconds(timeout)
        named = target(to, key) | _json.given(site=self._site)
        while True:
            wait = _wait(deadline)
            if ended := await self._request(
                "GET", "/v1/results", query=named | {"wait": milliseconds(wait)}, wait=wait
            ):
                if ended["status"] != "completed":
                    raise Error(ended["status"], f"instance {ended['id']} was {ended['status']}")
                return _types.read(ended.get("result"), _types.adapter_for(type), "the result", "bad-result", Error)
            await _before_asking_again(deadline, f"{key or to} has not finished after {timeout}")

    async def get(self, to: str, key: str | None = None) -> Instance:
        """The instance, with its state, its result and `why` it stands where it does."""
        return Instance.model_validate(await self._request("GET", await self._path(to, key)))

    async def list(self, /, *, limit: int | None = None, **filters: Filter) -> builtins.list[Instance]:
        """Instances, newest first, by the API's filters, such as `status="faulted"` or `where=["total>100"]`."""
        items = await self._pages("/v1/instances", self._filter(filters), limit)
        return [Instance.model_validate(item) for item in items]

    async def count(self, /, **filters: Filter) -> int:
        """How many instances match."""
        return sum(row["count"] for row in await self.count_by("status", **filters))

    async def count_by(self, /, *fields: str, **filters: Filter) -> builtins.list[dict[str, Any]]:
        """Rows with the `fields` and a `count`, largest first."""
        query = self._filter(filters) | {"by": ",".join(fields)}
        return list((await self._request("GET", "/v1/counts", query=query))["items"])

    async def steps(self, to: str, key: str | None = None) -> builtins.list[JournalEntry]:
        """The instance's journal, oldest first."""
        items = await self._pages(f"{await self._path(to, key)}/steps", {}, None)
        return sorted((JournalEntry.model_validate(item) for item in items), key=lambda entry: entry.number)

    async def suspend(self, to: str, key: str | None = None, *, reason: str | None = None) -> None:
        """Queues a suspend, after which messages and timers wait."""
        await self._act(to, key, "commands", "suspend", reason)

    async def resume(self, to: str, key: str | None = None, *, reason: str | None = None) -> None:
        """Queues a resume of a suspended or faulted instance."""
        await self._act(to, key, "commands", "resume", reason)

    async def cancel(self, to: str, key: str | None = None, *, reason: str | None = None) -> None:
        """Queues a cancel, which runs a procedure's undos or a state machine's `on_cancel`."""
        await self._act(to, key, "commands", "cancel", reason)

    async def terminate(self, to: str, key: str | None = None, *, reason: str | None = None) -> None:
        """Queues a terminate, which ends the instance without running any of its code."""
        await self._act(to, key, "commands", "terminate", reason)

    async def patch(
        self,
        to: str,
        key: str | None = None,
        *,
        merge: Any = None,
        jq: str | None = None,
        resume: bool = False,
        reason: str | None = None,
    ) -> builtins.list[dict[str, Any]]:
        """Changes the state by a JSON merge patch or a jq program, and gives the changes."""
        repair = _json.given(merge=merge, jq=jq, resume=resume or None)
        return list((await self._act(to, key, "repairs", "patch", reason, repair))["changes"])

    async def rewind(
        self,
        to: str,
        key: str | None = None,
        *,
        number: int | None = None,
        before: datetime | None = None,
        reason: str | None = None,
    ) -> builtins.list[dict[str, Any]]:
        """Goes back to the journal's entry `number`, or to the last one `before` a time, and gives the changes."""
        repair = _json.given(to=number, before=before and moment(before))
        return list((await self._act(to, key, "repairs", "rewind", reason, repair))["changes"])

    async def dead_letters(
        self, workflow: str | None = None, key: str | None = None, *, limit: int | None = None
    ) -> builtins.list[DeadLetter]:
        """The messages that were not handled."""
        items = await self._pages("/v1/inbox", _json.given(dead="true", workflow=workflow, key=key), limit)
        return [DeadLetter.model_validate(item) for item in items]

    async def retry_dead_letter(self, id: int) -> None:
        """Puts a dead letter back in line."""
        await self._request("POST", f"/v1/inbox/{id:d}/retry", repeatable=False)

    async def discard_dead_letter(self, id: int) -> None:
        """Deletes a dead letter."""
        await self._request("DELETE", f"/v1/inbox/{id:d}", repeatable=False)

    async def _request(self, method: str, path: str, body: bytes | None = None, **options: Any) -> Any:
        loop = asyncio.get_running_loop()
        if (connection := self._connections.get(loop)) is None:
            self._connections = {other: it for other, it in list(self._connections.items()) if not other.is_closed()}
            connection = self._connections[loop] = Connection(find_address(self._url, self._token, "operator"))
        return await connection.request(method, path, body, patience=self._patience, **options)

    def _write(self, post: Post, message_id: str | None = None, wait: str | None = None) -> bytes:
        # With an id, a post is safe to send again.
        site = None if post.key is None else self._site
        return write_post(
            post, id=message_id or uuid.uuid4().hex, site=site, wait=wait, traceparent=current_traceparent()
        )

    def _filter(self, filters: dict[str, Filter]) -> _json.Object:
        query = _json.given(**{"site": self._site, **filters})
        return {
            name: "true" if value is True else moment(value) if isinstance(value, datetime) else value
            for name, value in query.items()
            if value is not False
        }

    async def _pages(self, path: str, query: _json.Object, limit: int | None) -> builtins.list[Any]:
        items: list[Any] = []
        while size := _PAGE if limit is None else min(limit - len(items), _PAGE):
            page = await self._request("GET", path, query=query | {"limit": size})
            items += page["items"]
            if not page.get("next"):
                break
            query = query | {"cursor": page["next"]}
        return items

    async def _path(self, to: str, key: str | None) -> str:
        if key is None:
            try:
                return f"/v1/instances/{uuid.UUID(to)}"
            except ValueError:
                raise ValueError(f"{to!r} is not an instance's id; a workflow needs a key with it") from None
        found = await self.list(workflow=to, key=key, limit=2)
        if not found:
            raise ApiError("not-found", f"{to} has no instance with the key {key!r}", 404)
        if len(found) > 1:
            raise ApiError("invalid", f"several sites have a {to} with the key {key!r}: give the Client a site", 400)
        return f"/v1/instances/{found[0].id}"

    async def _act(
        self, to: str, key: str | None, route: str, action: str, reason: str | None, repair: _json.Object | None = None
    ) -> Any:
        body = _json.write(_json.given(action=action, reason=reason, **{"with": repair}))
        return await self._request("POST", f"{await self._path(to, key)}/{route}", body, repeatable=False)


def _wait(deadline: float) -> float:
    return min(max(deadline - time.monotonic(), 0), _POLL_SECONDS)


async def _before_asking_again(deadline: float, message: str) -> None:
    if time.monotonic() >= deadline:
        raise Error("timeout", message)
    # A daemon that is stopping answers at once.
    await asyncio.sleep(0.05)
