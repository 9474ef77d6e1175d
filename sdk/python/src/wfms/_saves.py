"""Sends saves at once, and together those that pile up meanwhile."""

import asyncio
import math
from collections import deque
from collections.abc import Coroutine
from typing import Any, NamedTuple

from . import _json
from ._connection import Connection
from ._errors import ApiError

# Below the daemon's limit for a body, whatever the saves hold.
_BATCH_BYTES = 900_000
# With two, the host prepares one batch while the store commits the other.
_SENDERS = 2


class _Save(NamedTuple):
    lock: str
    body: bytes
    receipt: asyncio.Future[_json.Object]


class Saves:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._loop = asyncio.get_running_loop()
        self._queue: deque[_Save] = deque()
        self._senders = 0
        self._tasks: set[asyncio.Task[None]] = set()

    def send(self, lock: str, body: bytes) -> asyncio.Future[_json.Object]:
        """The same bytes are sent until there is an answer, or the future is canceled."""
        save = _Save(lock, body, self._loop.create_future())
        if len(body) > _BATCH_BYTES:
            self._spawn(self._send_alone(save))
        else:
            self._queue.append(save)
            if self._senders < _SENDERS:
                self._senders += 1
                self._spawn(self._send_queue())
        return save.receipt

    async def close(self) -> None:
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = self._loop.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _send_queue(self) -> None:
        try:
            while self._queue:
                batch, size = [], 0
                while self._queue and size + len(self._queue[0].body) <= _BATCH_BYTES:
                    batch.append(self._queue.popleft())
                    size += len(batch[-1].body) + 1
                await self._send_batch(batch)
        finally:
            self._senders -= 1

    async def _send_batch(self, batch: list[_Save]) -> None:
        body = _json.array([save.body for save in batch])
        try:
            answers = await self._connection.request("POST", "/v1/saves", body, patience=math.inf)
        except Exception:
            # One save can spoil a whole body, as by nesting too deeply. Alone, each gets its own answer.
            for save in batch:
                self._spawn(self._send_alone(save))
            return
        for save, answer in zip(batch, answers, strict=True):
            if save.receipt.done():
                continue
            if (error := answer.get("error")) is None:
                save.receipt.set_result(answer)
            elif error["code"] == "unavailable":
                self._spawn(self._send_alone(save))
            else:
                save.receipt.set_exception(ApiError(error["code"], error.get("message", ""), 409))

    async def _send_alone(self, save: _Save) -> None:
        try:
            answer = await self._connection.request("POST", f"/v1/locks/{save.lock}/save", save.body, patience=math.inf)
        except Exception as error:
            if not save.receipt.done():
                save.receipt.set_exception(error)
        else:
            if not save.receipt.done():
                save.receipt.set_result(answer)
