"""What Python adds to procedures: types, threads, and coroutines that must be unwound."""

import asyncio
import contextlib
import gc
import sys
import threading
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal

import pytest
from support import PATIENCE, until

import wfms
from wfms.testing import TestKit


@dataclass
class Quote:
    price: Decimal
    at: datetime


async def echo(value):
    return value


def test_a_step_gives_its_value_as_read_back_from_json_on_every_run(host):
    quote, seen = Quote(Decimal("0.10"), datetime(2027, 1, 1, tzinfo=UTC)), []

    def typed() -> "Quote":
        return quote

    @host.procedure("p")
    async def procedure(cx):
        seen.append(await cx.all(cx.step("typed", typed), cx.step("plain", lambda: echo((1, 2)))))
        await cx.receive("go")

    with TestKit(host) as kit:
        kit.start("p", "k")
        kit.post("p", "k", "go")
    assert len(seen) > 1
    assert seen == [(quote, [1, 2])] * len(seen)


def test_a_steps_error_faults_with_the_steps_own_stack(host):
    def divide():
        return 1 / 0

    @host.procedure("p")
    async def procedure(cx):
        await cx.step("divide", divide)

    with TestKit(host) as kit:
        kit.start("p", "k")
        fault = kit.instance("p", "k").fault
        assert fault.code == "error"
        assert "ZeroDivisionError: division by zero" in fault.message
        assert "return 1 / 0" in kit.client.steps("p", "k")[-1].stack


@pytest.mark.parametrize(
    ("error", "attempts", "calls", "code"),
    [
        (wfms.Retry("busy", after="1h", max_attempts=3), None, 3, "busy"),
        (wfms.Reject("declined"), 5, 1, "declined"),
        (TimeoutError(), 2, 2, "error"),
        (asyncio.CancelledError(), None, 1, "error"),
        (SystemExit(1), None, 1, "error"),
    ],
)
def test_the_error_and_the_policy_decide_the_attempts(host, error, attempts, calls, code):
    seen = []

    async def fail():
        seen.append((wfms.current_step().attempt, wfms.current_step().idempotency_key))
        raise error

    @host.procedure("p")
    async def procedure(cx):
        try:
            await cx.step("fail", fail, attempts=attempts, timeout="1h")
        except wfms.StepError as failed:
            return failed.code

    with TestKit(host) as kit:
        kit.start("p", "k")
        kit.advance("1d")
        assert kit.result("p", "k") == code
        assert seen == [(n + 1, f"{kit.instance('p', 'k').id}/step:fail") for n in range(calls)]


def test_a_blocking_step_that_times_out_is_told_and_left_behind():
    host, noticed = wfms.Host(max_steps=1), threading.Event()

    def hang():
        until(lambda: wfms.current_step().canceled)
        noticed.set()

    @host.procedure("p")
    async def procedure(cx):
        with contextlib.suppress(wfms.StepError):
            await cx.step("hang", hang, timeout="500ms")
        return await cx.step("next", lambda: noticed.wait(PATIENCE))

    with TestKit(host) as kit:
        kit.start("p", "k")
        assert kit.result("p", "k") is True


async def sleeps(cx):
    await asyncio.sleep(0)


async def gathers(cx):
    await asyncio.gather(cx.step("a", echo, 1), cx.step("b", echo, 2))


async def hides_it(cx):
    with contextlib.suppress(Exception):
        await asyncio.sleep(60)


async def hides_it_in_a_branch(cx):
    await cx.all(cx.sleep("pause", "1d"), hides_it(cx))


async def awaits_twice(cx):
    request = cx.step("a", echo, 1)
    await request
    await request


async def asks_in_a_step(cx):
    await cx.step("outer", lambda: cx.sleep("inner", "1d"))


async def sets_a_timeout(cx):
    async with asyncio.timeout(1):
        await cx.receive("go")


async def calls_the_step(cx):
    await cx.step("a", echo(1))


async def gives_a_list(cx):
    await cx.all([cx.step("a", echo, 1)])


async def gives_a_number(cx):
    await cx.sleep("pause", 5)


async def gives_a_bad_name(cx):
    await cx.step("\ud800", echo, 1)


async def exits(cx):
    sys.exit(3)


async def returns_nan(cx):
    return {"ratio": float("nan")}


async def records_an_object(cx):
    await cx.step("a", object, attempts=5)


MISTAKES = {
    sleeps: ("bad-await", "cx.step"),
    gathers: ("bad-await", "cx.all"),
    hides_it: ("bad-await", "cx.sleep"),
    hides_it_in_a_branch: ("bad-await", "cx.sleep"),
    awaits_twice: ("bad-await", "a second time"),
    asks_in_a_step: ("bad-await", "in a step"),
    sets_a_timeout: ("error", "inside a task"),
    calls_the_step: ("error", "not their results"),
    gives_a_list: ("error", "cx.all(*branches)"),
    gives_a_number: ("error", "5 is not a duration"),
    gives_a_bad_name: ("error", "surrogates"),
    exits: ("error", "SystemExit"),
    returns_nan: ("bad-result", "nan"),
    records_an_object: ("bad-result", "step:a"),
}


def test_each_mistake_faults_its_own_instance_and_names_the_cause(host):
    for function in MISTAKES:
        host.procedure(function.__name__)(function)

    @host.procedure("good")
    async def good(cx):
        return await cx.step("a", echo, 1)

    with TestKit(host) as kit:
        kit.client.post_all(wfms.Post(function.__name__, "k", start=True) for function in [*MISTAKES, good])
        kit.settle()
        assert kit.result("good", "k") == 1
        for function, (code, cause) in MISTAKES.items():
            fault = kit.instance(function.__name__, "k").fault
            assert (fault.code, cause in fault.message) == (code, True), (function, fault)
    gc.collect()


def test_what_a_parked_or_beaten_branch_asks_for_while_it_is_unwound_is_not_done(host):
    calls = []

    async def stubborn(cx):
        try:
            await cx.receive("never")
        except BaseException:
            await cx.step("caught", calls.append, "caught")
        finally:
            await cx.all(cx.step("inner", calls.append, "inner"), echo(1))

    @host.procedure("p")
    async def procedure(cx):
        later = cx.all(echo(1), cx.step("later", echo, 2))
        try:
            await cx.race(stubborn(cx), cx.receive("go"))
            return await later
        finally:
            await cx.step("finally", calls.append, "finally")

    with TestKit(host) as kit:
        kit.start("p", "k")
        assert calls == []
        kit.post("p", "k", "go")
        assert kit.result("p", "k") == [1, 2]
    assert calls == ["finally"]
    gc.collect()


def test_a_request_that_is_never_awaited_is_logged(host, caplog):
    @host.procedure("p")
    async def procedure(cx):
        cx.post("p", "other", 1)

    with TestKit(host) as kit:
        kit.start("p", "k")
    assert "never awaited cx.post('p/other')" in caplog.text


def test_a_procedure_can_reject_its_input_and_be_found_by_what_it_sets(host):
    @host.procedure("p")
    async def procedure(cx, amount: int):
        if amount < 0:
            raise wfms.Reject("negative")
        cx.set_property("amount", amount)
        cx.add_key(f"invoice:{await cx.step('invoice', echo, 81)}")
        await cx.receive("pay")
        cx.clear_property("amount")

    with TestKit(host) as kit:
        kit.start("p", "bad", -1)
        kit.start("p", "k", 900)
        assert [letter.failure.code for letter in kit.dead_letters()] == ["negative"]
        assert kit.client.count() == kit.client.count(where=["amount>100"]) == 1
        kit.post("p", "invoice:81", "pay")
        assert (kit.status("p", "k"), kit.instance("p", "k").properties) == ("completed", {})


def test_results_that_outgrow_a_request_are_reported_in_parts(host):
    @host.procedure("p")
    async def procedure(cx):
        return sum(map(len, await cx.all(*(cx.step("big", echo, "x" * 300_000) for _ in range(8)))))

    with TestKit(host) as kit:
        kit.start("p", "k")
        assert kit.result("p", "k") == 2_400_000
