"""A host's life: its limits, its lease, its end, and the loss of its daemon."""

import asyncio
import contextlib
import os
import signal
import socket
import subprocess
import sys
import threading
import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import pytest
import uvicorn
from support import PATIENCE, process, running, until

import wfms
from wfms.testing import TestKit


def test_blocking_steps_run_max_steps_at_once_and_no_more():
    host, barrier, now, most = wfms.Host(max_steps=40), threading.Barrier(40), set(), []

    def meet():
        now.add(key := wfms.current_step().idempotency_key)
        most.append(len(now))
        barrier.wait(PATIENCE)
        now.remove(key)

    @host.procedure("p")
    async def procedure(cx):
        await cx.all(*(cx.step("meet", meet) for _ in range(60)))

    with TestKit(host) as kit:
        kit.client.post_all(wfms.Post("p", key, start=True) for key in "ab")
        kit.settle()
        assert kit.client.count(status="completed") == 2
    assert max(most) == 40


def test_a_full_host_applies_a_terminate_and_cancels_the_step_that_lost_its_lock():
    host, began, canceled = wfms.Host(max_steps=1, lease="3s"), threading.Event(), threading.Event()

    async def hang():
        began.set()
        try:
            await asyncio.Event().wait()
        finally:
            canceled.set()

    @host.procedure("p")
    async def procedure(cx):
        await cx.step("hang", hang)

    with TestKit(host) as kit:
        kit.start("p", "k", settle=False)
        assert began.wait(PATIENCE)
        kit.terminate("p", "k")
        assert canceled.wait(PATIENCE)
        with pytest.raises(wfms.Error, match="terminated"):
            kit.client.result("p", "k")


def test_the_lease_is_renewed_while_a_step_blocks_the_event_loop():
    host = wfms.Host(lease="1s")

    async def block(id):
        first = kit.instance(id).lock["expires_at"]
        return until(lambda: kit.instance(id).lock["expires_at"] != first)

    @host.procedure("p")
    async def procedure(cx):
        return await cx.step("block", block, cx.id)

    with TestKit(host) as kit:
        kit.start("p", "k")
        assert kit.result("p", "k") is True


def test_a_host_that_the_store_has_forgotten_registers_again(host):
    @host.procedure("p")
    async def procedure(cx):
        return "done"

    with TestKit(host) as kit:
        kit._server.command("crash")
        kit.start("p", "k")
        assert kit.result("p", "k") == "done"


def test_an_instance_whose_hosts_keep_dying_runs_alone(daemon):
    host, events, release = daemon.host(lease="2s"), [], threading.Event()

    async def work(name):
        events.append(name)
        while not release.is_set():
            await asyncio.sleep(0.01)
        events.append(f"{name} ended")

    @host.procedure("p")
    async def procedure(cx, name):
        await cx.step("work", work, name)

    async def scenario():
        for runs in range(1, 10):
            await host.start()
            await asyncio.to_thread(until, lambda runs=runs: len(events) >= runs)
            # A host takes on nothing beside a suspect.
            if not host._runtime.room:
                break
            await host._runtime.abort()
            host._runtime = None
        await asyncio.to_thread(daemon.client.start, "p", "other", "other")
        await asyncio.to_thread(until, lambda: daemon.client.count() == 2)
        release.set()
        await asyncio.to_thread(until, lambda: daemon.client.count(status="completed") == 2)
        await host.stop()

    daemon.client.start("p", "suspect", "suspect", site="default", path="/")
    asyncio.run(scenario())
    assert events[-4:] == ["suspect", "suspect ended", "other", "other ended"]


def test_work_goes_on_through_a_daemons_restart_and_past_one_that_is_down(daemon):
    calls = Counter()
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        host = daemon.host(url=f"http://127.0.0.1:{closed.getsockname()[1]},{daemon.url}", lease="20s")

        async def note(key, number):
            calls[key, number] += 1
            return number

        @host.procedure("p")
        async def procedure(cx, key):
            total = sum([await cx.step("note", note, key, number) for number in range(20)])
            await cx.receive("end")
            return total

        keys = [str(number) for number in range(20)]
        with running(host):
            daemon.client.post_all(wfms.Post("p", key, key, start=True) for key in keys)
            until(lambda: len({key for key, _ in list(calls)}) == 20)
            daemon.kill()
            poster = threading.Thread(target=daemon.client.post_all, args=[[wfms.Post("p", k, "end") for k in keys]])
            poster.start()
            daemon.start()
            poster.join(PATIENCE)
            assert [daemon.client.result("p", key, timeout="2m") for key in keys] == [190] * 20
    assert set(calls.values()) == {1}


@contextlib.contextmanager
def slow_host(daemon, shutdown_timeout):
    command = [sys.executable, str(Path(__file__).with_name("slow_host.py")), shutdown_timeout]
    env = os.environ | {"WFMS_URL": daemon.url, "WFMS_TOKEN": daemon.host_token}
    with process(command, env=env, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as child:
        read_to(child, "ready")
        daemon.client.start("p", "k")
        read_to(child, "first began")
        yield child


def read_to(child, text):
    assert any(text in line for line in child.stdout)


def test_sigterm_lets_the_running_step_end_and_starts_no_other(daemon):
    with slow_host(daemon, "1m") as child:
        child.send_signal(signal.SIGTERM)
        read_to(child, "shutting down")
        assert "second began" not in child.communicate("\n", PATIENCE)[0]
        assert child.returncode == 0
    instance = daemon.client.get("p", "k")
    assert (instance.status, list(instance.state["results"])) == ("active", ["input", "step:first"])
    assert getattr(instance, "lock", None) is None


@pytest.mark.parametrize(("shutdown_timeout", "signals"), [("50ms", 1), ("1h", 2)])
def test_a_step_that_never_ends_does_not_keep_the_process_alive(daemon, shutdown_timeout, signals):
    with slow_host(daemon, shutdown_timeout) as child:
        child.send_signal(signal.SIGINT)
        read_to(child, "shutting down")
        if signals == 2:
            child.send_signal(signal.SIGINT)
        assert child.wait(PATIENCE) == 0
    assert getattr(daemon.client.get("p", "k"), "lock", None) is None


def test_a_daemon_pushes_work_and_commands_to_the_asgi_app(daemon):
    host, undone = daemon.host(site="pushed", path="/a b"), []

    @host.procedure("p")
    async def procedure(cx):
        await cx.step("a", time.time, undo=undone.append)
        await cx.sleep("pause", "200ms")
        return await cx.receive("go")

    @host.workflow("counter")
    @dataclass
    class Count:
        count: int = 0

        def on_message(self, cx, add: int):
            self.count += add
            return self.count

        def on_cancel(self, cx):
            self.count = -1

    server = uvicorn.Server(uvicorn.Config(host.asgi, port=daemon.site_port, lifespan="on", log_config=None))
    thread, client = threading.Thread(target=server.run, daemon=True), daemon.client
    thread.start()
    try:
        until(lambda: server.started)
        client.post_all(wfms.Post("p", key, start=True) for key in ("done", "undone"))
        assert [client.call("counter", "k", 2, start=True), client.call("counter", "k", 3)] == [2, 5]
        assert daemon.run("check").returncode == 0
        client.post("p", "done", "go")
        assert client.result("p", "done", timeout="1m") == "go"
        until(lambda: client.get("p", "undone").waiting_for == ["go"])
        client.cancel("p", "undone")
        client.cancel("counter", "k")
        until(lambda: client.count(status="canceled") == 2)
        assert (len(undone), client.get("counter", "k").state) == (1, {"count": -1})
    finally:
        server.should_exit = True
        thread.join(PATIENCE)


def test_bad_declarations_and_a_bad_token_are_refused_at_once(daemon):
    host = daemon.host(token="wrong")

    async def procedure(cx): ...

    with pytest.raises(RuntimeError, match="no workflows"):
        asyncio.run(host.start())
    with pytest.raises(TypeError, match="needs a name"):
        host.procedure(procedure)
    with pytest.raises(TypeError, match="async def"):
        host.procedure("p")(lambda cx: None)
    with pytest.raises(TypeError, match="on_message"):
        host.workflow("w")(object)
    host.procedure("p")(procedure)
    with pytest.raises(ValueError, match="already has"):
        host.procedure("p")
    with pytest.raises(wfms.ApiError, match="unauthorized"):
        asyncio.run(host.start())
