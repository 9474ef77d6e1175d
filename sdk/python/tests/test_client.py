import asyncio
import json
import socket
import subprocess
import sys
import uuid
from dataclasses import dataclass
from datetime import UTC, datetime

import pytest
from aiohttp import test_utils, web
from support import PATIENCE

import wfms
from wfms.testing import TestKit


@dataclass
class Counter:
    count: int = 0

    async def on_message(self, cx, add: int):
        self.count += add
        return self.count


@pytest.fixture
def kit(host):
    host.workflow("counter")(Counter)
    with TestKit(host) as kit:
        yield kit


def test_a_repeated_call_gets_the_first_reply(kit):
    async def calls():
        async with wfms.Client(url=kit.url, token=kit.token) as client:
            return [await client.call("counter", "k", 1, start=True, id=id) for id in ("a", "a", None, None)]

    assert asyncio.run(calls()) == [1, 1, 2, 3]


def test_a_timeout_leaves_the_message_in_the_inbox(kit):
    kit.start("counter", "k", 1)
    kit.suspend("counter", "k")
    with pytest.raises(wfms.Error, match="timeout: there is no reply"):
        kit.client.call("counter", "k", 1, timeout="10ms")
    with pytest.raises(wfms.Error, match="timeout: k has not finished"):
        kit.client.result("counter", "k", timeout="10ms")
    kit.resume("counter", "k")
    assert kit.state("counter", "k") == {"count": 2}


def test_lists_go_through_every_page(kit, monkeypatch):
    monkeypatch.setattr("wfms._client._PAGE", 2)
    kit.client.post_all(wfms.Post("counter", key, 1, start=True) for key in "abcde")
    kit.settle()
    found = kit.client.list(workflow="counter", created_after=datetime(2020, 1, 1, tzinfo=UTC), retrying=False)
    assert sorted(instance.keys[0] for instance in found) == list("abcde")
    assert len(kit.client.list(limit=3)) == 3
    assert kit.client.count_by("workflow") == [{"workflow": "counter", "count": 5}]
    with pytest.raises(wfms.ApiError, match="status"):
        kit.client.list(statsu="idle")


def test_a_patch_is_taken_back_by_a_rewind(kit):
    kit.start("counter", "k", 1)
    [first] = kit.client.steps("counter", "k")
    [change] = kit.client.patch("counter", "k", merge={"count": 7}, reason="a test")
    assert (change["before"], change["after"]) == (1, 7)
    kit.client.rewind("counter", "k", number=first.number)
    assert kit.state("counter", "k") == {"count": 1}


def test_dead_letters_are_retried_and_discarded(kit):
    kit.post("counter", "k", 5, expires_after="1h")
    kit.advance("2h")
    kit.start("counter", "k", 1)
    kit.post("counter", "k", "text")
    expired, unreadable = kit.dead_letters()
    kit.client.retry_dead_letter(expired.id)
    kit.client.discard_dead_letter(unreadable.id)
    kit.settle()
    assert (kit.state("counter", "k"), kit.dead_letters()) == ({"count": 6}, [])


def test_bad_arguments_are_named(kit):
    for options, cause in [({"at": "5 fortnights"}, "not a duration"), ({"at": datetime(2030, 1, 1)}, "time zone")]:
        with pytest.raises(ValueError, match=cause):
            kit.client.post("counter", "k", 1, **options)
    with pytest.raises(wfms.Error, match="JSON has no nan"):
        kit.client.post("counter", "k", float("nan"))
    with pytest.raises(ValueError, match="needs a key"):
        kit.client.get("counter")
    with pytest.raises(wfms.ApiError, match="not-found"):
        kit.client.get("counter", "nobody")


def test_a_blocking_client_works_on_both_sides_of_a_fork(kit):
    script = """if True:
        import os, sys, wfms
        client = wfms.BlockingClient(url=sys.argv[1], token=sys.argv[2])
        client.call("counter", "k", 1, start=True)
        if os.fork():
            assert os.wait()[1] == 0
        print(client.call("counter", "k", 1))
    """
    command = [sys.executable, "-c", script, kit.url, kit.token]
    assert subprocess.check_output(command, text=True, timeout=PATIENCE).split() == ["2", "3"]


def test_the_development_token_goes_only_to_the_development_daemon(kit, tmp_path):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        other = f"http://127.0.0.1:{closed.getsockname()[1]}"
        with wfms.BlockingClient() as client, pytest.raises(wfms.Error, match="run `wfms dev`, or set WFMS_TOKEN"):
            client.count()
        (file := tmp_path / "state/wfms/dev.json").parent.mkdir(parents=True)
        file.write_text(json.dumps({"url": kit.url, "host_token": "unused", "operator_token": kit.token}))
        for url in (None, kit.url + "/"):
            with wfms.BlockingClient(url=url) as client:
                assert client.count() == 0
        with wfms.BlockingClient(url=other) as client, pytest.raises(wfms.Error, match="no token for"):
            client.count()
        with (
            wfms.BlockingClient(url=other, token="t", retry_for="0s") as client,
            pytest.raises(wfms.ApiError, match="unavailable"),
        ):
            client.count()


def test_after_a_lost_answer_a_post_is_sent_again_unchanged_and_a_command_is_not():
    bodies = []

    async def hang_up_once(request):
        bodies.append(await request.read())
        if len(bodies) != 2:
            request.transport.abort()
        return web.json_response({"posted": [7]})

    async def scenario():
        async with (
            test_utils.RawTestServer(hang_up_once) as server,
            wfms.Client(url=str(server.make_url("/")), token="t") as client,
        ):
            assert await client.post("counter", "k", 1) == 7
            with pytest.raises(wfms.ApiError, match="may or may not"):
                await client.cancel(str(uuid.uuid4()))

    asyncio.run(scenario())
    first, second, _ = bodies
    assert first == second
    assert json.loads(first)["id"]
