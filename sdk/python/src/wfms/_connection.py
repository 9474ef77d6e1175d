"""Requests to the daemons, repeated through a restart and moved to the next daemon when one fails."""

import asyncio
import io
import itertools
import random
import time
from collections.abc import Mapping
from typing import Any

import aiohttp

from . import _json
from ._address import Address
from ._errors import ApiError, log

# Longer than the daemon waits for its store.
_ANSWER_SECONDS = 30
# aiohttp warns of a larger body, unless it can write that in pieces.
_CHUNKED_BYTES = 1_000_000


class Connection:
    """Belongs to the event loop on which it is made."""

    def __init__(self, address: Address) -> None:
        self._urls = address.urls
        self._current = 0
        self._down = False
        self._session = aiohttp.ClientSession(
            # The daemon closes a connection that is idle for 10 s. No limit, so that waiting requests block no others.
            connector=aiohttp.TCPConnector(limit=0, keepalive_timeout=5),
            headers={"Authorization": f"Bearer {address.token}", "Content-Type": "application/json"},
            cookie_jar=aiohttp.DummyCookieJar(),
        )

    async def close(self) -> None:
        await self._session.close()

    async def request(
        self,
        method: str,
        path: str,
        body: bytes | None = None,
        *,
        query: Mapping[str, Any] | None = None,
        patience: float,
        timeout: float = _ANSWER_SECONDS,
        wait: float = 0,
        repeatable: bool = True,
    ) -> Any:
        """The answer's JSON, or None if it has no body.

        Each daemon is tried, and then again until `patience` seconds have passed since the first failure. An answer may
        take `timeout` plus `wait`. Unless the request is `repeatable`, it is sent again only if it reached nobody.
        """
        limit = aiohttp.ClientTimeout(total=timeout + wait, sock_connect=min(timeout, 5))
        failed_at = None
        for attempt in itertools.count(1):
            index = self._current
            url, arrived = self._urls[index], True
            payload = io.BytesIO(body) if body and len(body) > _CHUNKED_BYTES else body
            try:
                async with self._session.request(
                    method, url + path, data=payload, params=query, timeout=limit, allow_redirects=False
                ) as response:
                    data = await response.read()
            except (aiohttp.ClientError, OSError) as error:
                arrived = not isinstance(error, aiohttp.ClientConnectorError | aiohttp.ConnectionTimeoutError)
                cause = str(error) or type(error).__name__
            else:
                if response.status not in (408, 502, 503, 504):
                    self._down = False
                    return _answer(url, response.status, data)
                cause = _refusal(url, response.status, data).message
            self._current = (index + 1) % len(self._urls)
            if arrived and not repeatable:
                raise ApiError("unavailable", f"{url} may or may not have carried out the request: {cause}")
            failed_at = failed_at or time.monotonic()
            rounds, rest = divmod(attempt, len(self._urls))
            if rest == 0:
                if time.monotonic() - failed_at >= patience:
                    break
                if rounds > 1 and not self._down:
                    self._down = True
                    log.warning("the daemon at %s is unavailable, and is tried again: %s", url, cause)
                await asyncio.sleep(min(0.02 * 2 ** min(rounds, 6), 1) * random.uniform(0.5, 1))
        raise ApiError("unavailable", f"the daemon at {url} is unavailable: {cause}")


def _answer(url: str, status: int, data: bytes) -> Any:
    if status >= 300:
        raise _refusal(url, status, data)
    try:
        return _json.parse(data) if data else None
    except ValueError:
        raise ApiError("bad-answer", f"{url} did not answer with JSON; is it a wfms daemon?", 502) from None


def _refusal(url: str, status: int, data: bytes) -> ApiError:
    try:
        problem = _json.parse(data)
        return ApiError(problem["code"], problem["detail"], status)
    except (ValueError, KeyError, TypeError):
        return ApiError(f"http-{status}", f"{url} answered with the status {status}", status)
