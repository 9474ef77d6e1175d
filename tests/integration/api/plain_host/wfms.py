"""A host's side of the wfms HTTP API: one lease, and two calls around each step."""

import json
import logging
import socket
import threading
import time
import urllib.error
import urllib.request
import uuid
from collections.abc import Callable
from http.client import HTTPException
from typing import Any

Json = dict[str, Any]
log = logging.getLogger("wfms")


class ProblemError(Exception):
    """A refusal, from the daemon or from a step, to pass on to the caller."""

    def __init__(self, status: int, code: str, detail: str) -> None:
        super().__init__(detail)
        self.status, self.code, self.detail = status, code, detail


class Host:
    """Registers this process with a daemon and keeps its lease running."""

    def __init__(self, url: str, token: str) -> None:
        self._url = url.rstrip("/")
        self._headers = {"Authorization": f"Bearer {token.strip()}", "Content-Type": "application/json"}
        self._http = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        self._locks: set[str] = set()
        self._closed = threading.Event()
        self._register()
        threading.Thread(target=self._keep_lease, daemon=True).start()

    def step(self, request: Json, run: Callable[[Json], Json]) -> Any:
        """Lock an instance, save the changes that `run` makes of the grant, and return the reply."""
        lock = str(uuid.uuid4())
        self._locks.add(lock)  # Named in renewals from before it is granted.
        try:
            grant = self._call("PUT", f"/v1/locks/{lock}", {"owner": self._owner, **request})
            if grant["do"] in ("nothing", "replay"):
                return grant.get("reply")
            save = {"instance": grant["instance"]["id"], "fence": grant["fence"]}
            try:
                changes = run(grant)
                self._call("POST", f"/v1/locks/{lock}/save", save | changes)
            except ProblemError:
                self._call("DELETE", f"/v1/locks/{lock}")
                raise
            except Exception as error:
                fault = {"code": type(error).__name__, "message": str(error)}
                self._call("POST", f"/v1/locks/{lock}/save", save | {"fault": fault})
                raise ProblemError(500, "faulted", str(error)) from error
            return changes.get("reply")
        finally:
            self._locks.discard(lock)

    def close(self) -> None:
        """Free this process's locks at once, instead of when its lease runs out."""
        self._closed.set()
        self._call("DELETE", f"/v1/owners/{self._owner}")

    def _register(self) -> None:
        owner = self._call("POST", "/v1/owners", {"machine": socket.gethostname()})
        self._owner, self._lease = owner["id"], owner["lease_seconds"]

    def _keep_lease(self) -> None:
        while not self._closed.wait(self._lease / 3):
            try:
                self._renew()
            except ProblemError as problem:
                log.warning("cannot renew the lease: %s", problem)

    def _renew(self) -> None:
        try:
            self._call("PUT", f"/v1/owners/{self._owner}", {"locks": list(self._locks)})
        except ProblemError as problem:
            if problem.code != "not-found" or self._closed.is_set():
                raise
            self._register()

    def _call(self, method: str, path: str, body: Json | None = None) -> Any:
        """Every call is safe to repeat, so ride out a restart of the daemon or the store."""
        data = None if body is None else json.dumps(body).encode()
        request = urllib.request.Request(self._url + path, data, self._headers, method=method)
        deadline = time.monotonic() + 30
        while True:
            try:
                with self._http.open(request, timeout=60) as response:
                    return json.loads(response.read() or "null")
            except urllib.error.HTTPError as error:
                if error.code not in (502, 503, 504):
                    problem = json.load(error)
                    raise ProblemError(error.code, problem["code"], problem["detail"]) from None
                cause = str(error)
            except (OSError, HTTPException) as error:
                cause = str(error)
            if time.monotonic() > deadline:
                raise ProblemError(503, "unavailable", f"the daemon does not answer: {cause}")
            time.sleep(0.2)
