"""Real processes for the tests, and waiting for what they do."""

import asyncio
import contextlib
import socket
import subprocess
import threading
import time

import wfms
from wfms.testing import find_program

PATIENCE = 60


def until(condition):
    deadline = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < deadline, "the condition never came true"
        time.sleep(0.01)
    return value


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@contextlib.contextmanager
def process(command, **options):
    with subprocess.Popen(command, text=True, **options) as child:
        try:
            yield child
        finally:
            child.kill()


@contextlib.contextmanager
def running(host):
    """Runs a host on an event loop of the application's."""
    started, done = threading.Event(), threading.Event()

    async def application():
        async with host.running():
            started.set()
            await asyncio.to_thread(done.wait)

    thread = threading.Thread(target=lambda: asyncio.run(application()), daemon=True)
    thread.start()
    try:
        assert started.wait(PATIENCE)
        yield
    finally:
        done.set()
        thread.join(PATIENCE)


class Daemon:
    """`wfms serve` on a SQLite store, which calls the site `pushed` at `site_port`."""

    def __init__(self, folder):
        port, self.site_port = free_port(), free_port()
        self.url = f"http://127.0.0.1:{port}"
        settings = folder / "wfms.toml"
        settings.write_text(f"""
            store.url = "sqlite:store.db"
            api.listen = "127.0.0.1:{port}"
            site = [{{name = "pushed", url = "http://127.0.0.1:{self.site_port}"}}]
        """)
        self._command = [find_program(), "--config", str(settings)]
        self.host_token, self.operator_token = (
            subprocess.check_output([*self._command, "token", "create", role, "--role", role], text=True).strip()
            for role in ("host", "operator")
        )
        self.client = wfms.BlockingClient(url=self.url, token=self.operator_token, retry_for=f"{PATIENCE}s")
        self.start()

    def start(self):
        self._process = subprocess.Popen([*self._command, "serve"])
        self.client.count()

    def run(self, *args):
        return subprocess.run([*self._command, *args], timeout=PATIENCE)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def host(self, **options):
        return wfms.Host(**{"url": self.url, "token": self.host_token, **options})
