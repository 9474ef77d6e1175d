"""An order workflow on Python's standard library. docs/other-languages.md says how to run it."""

import json
import os
import re
import signal
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import unquote

from wfms import Host, Json, ProblemError

WORKFLOW = {"workflow": "order", "version": 1}
SERVICE = {"site": "shop", "path": "/orders"}
REMIND_AFTER = os.environ.get("REMIND_AFTER", "1m")
# One step at a time is the simplest way to honour a grant's "alone".
ONE_STEP = threading.Lock()


def order_step(grant: Json, message: Json) -> Json:
    """Run one step, and return what to save."""
    order = grant["instance"]["state"] or {"stage": "open", "items": 0, "reminders": 0}
    timers: dict[str, str | None] = {}
    match grant["do"], message.get("type"), order["stage"]:
        case "message", "add", "open":
            order["items"] += 1
            timers["remind"] = REMIND_AFTER
        case "message", "pay", "open":
            order["stage"] = "paid"
            timers["remind"] = None
        case "message", kind, stage:
            raise ProblemError(422, "rejected", f"an order that is {stage} does not take {kind!r}")
        case "timer", _, _:
            order["reminders"] += 1
        case "run", _, _:
            order["stage"] = "shipped"
        case "cancel", _, _:
            order["stage"] = "called_off"
    return {
        "status": {"open": "idle", "paid": "active"}.get(order["stage"], "completed"),
        "state": order,
        "timers": timers,
        "properties": {"items": order["items"]},
        "waiting_for": ["payment"] if order["stage"] == "open" else [],
        "reply": order,
    }


class Handler(BaseHTTPRequestHandler):
    """Takes messages at /orders/NUMBER, and the daemon's prompts at /orders/_control."""

    timeout = 10

    def do_GET(self) -> None:
        self.answer(200 if self.path == "/orders/_control" else 404, {})

    def do_POST(self) -> None:
        try:
            message = self.read_message()
            request = WORKFLOW | self.lock_request(message)

            def run(grant: Json) -> Json:
                with ONE_STEP:
                    return order_step(grant, message)

            self.answer(200, host.step(request, run) or {})
        except ProblemError as problem:
            self.answer(problem.status, {"status": problem.status, "code": problem.code, "detail": problem.detail})

    def read_message(self) -> Json:
        try:
            length = int(self.headers.get("Content-Length", "0"))
            message = json.loads(self.rfile.read(length)) if 0 < length <= 65536 else None
        except (ValueError, RecursionError):
            message = None
        if not isinstance(message, dict):
            raise ProblemError(400, "invalid", "the body must be a JSON object of at most 64 KiB")
        return message

    def lock_request(self, message: Json) -> Json:
        if control := re.fullmatch(r"/orders/_control/([^/]+)/(\w+)", self.path):
            return {"instance": control[1], "for": "run" if control[2] == "run" else "control"}
        if order := re.fullmatch(r"/orders/([^/]+)", self.path):
            return {
                "key": f"order:{unquote(order[1])}",
                "create": SERVICE if message.get("type") == "add" else None,
                "message_id": self.headers.get("Idempotency-Key"),
                "on_locked": "aggressive-retry",
            }
        raise ProblemError(404, "not-found", "there is no such route")

    def answer(self, status: int, body: Any) -> None:
        data = json.dumps(body).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json" if status < 400 else "application/problem+json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)


class Server(ThreadingHTTPServer):
    request_queue_size = 128  # The daemon sends up to 64 prompts at a time.
    daemon_threads = False  # So that closing waits for the steps that are running.


host = Host(os.environ.get("WFMS_URL", "http://127.0.0.1:7420"), os.environ["WFMS_TOKEN"])
with Server(("127.0.0.1", int(os.environ.get("PORT", "8080"))), Handler) as server:
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, lambda *_: threading.Thread(target=server.shutdown).start())
    print(f"listening on port {server.server_port}", flush=True)
    server.serve_forever()
host.close()
