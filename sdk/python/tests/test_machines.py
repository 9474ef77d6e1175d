import asyncio
import threading
from dataclasses import dataclass, field
from datetime import timedelta
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from pydantic import BaseModel, Field
from support import PATIENCE, until

import wfms
from wfms.testing import TestKit

ORDER = ("order", "order:1")


class Add(BaseModel):
    type: Literal["add"] = "add"
    price: Decimal


class Pay(BaseModel):
    type: Literal["pay"] = "pay"


class Order(BaseModel):
    total: Decimal = Decimal(0)
    events: list[str] = []

    def on_message(self, cx: wfms.Context, message: Annotated[Add | Pay, Field(discriminator="type")]) -> Decimal:
        if isinstance(message, Add):
            self.total += message.price
            cx.set_timer("remind", timedelta(days=3))
            cx.set_property("total", float(self.total))
            cx.add_key("cart:1")
            cx.waiting_for("pay")
        elif not self.total:
            raise wfms.Reject("empty", "there is nothing to pay")
        else:
            cx.clear_timer("remind")
            cx.remove_key("cart:1")
            cx.run_on()
        return self.total

    async def on_timer(self, cx, name):
        self.events.append(name)

    async def on_run(self, cx):
        if cx.retries < 2:
            raise wfms.Retry("busy", after="1h")
        cx.spawn("parcel", "parcel:1", "box")
        cx.post("parcel", "parcel:2", "letter", start=True, at="1d")

    async def on_child(self, cx, child):
        cx.complete([child.key, child.status, child.result])

    async def on_cancel(self, cx):
        self.events.append(cx.cancel_reason)


@dataclass
class Parcel:
    async def on_message(self, cx, content):
        cx.complete(content)


@pytest.fixture
def kit(host):
    host.workflow("order")(Order)
    host.workflow("parcel")(Parcel)
    with TestKit(host) as kit:
        yield kit


def test_an_order_goes_through_messages_a_timer_retried_work_and_a_child(kit):
    assert kit.call(*ORDER, Add(price="0.10"), start=True, type=Decimal) == Decimal("0.10")
    order = kit.instance("order", "cart:1")
    assert (order.properties, order.waiting_for, list(order.timers)) == ({"total": 0.1}, ["pay"], ["remind"])
    kit.advance("3d")
    assert kit.state(*ORDER, type=Order) == Order(total="0.10", events=["remind"])
    kit.post(order.id, None, Pay())
    kit.advance("90m")
    assert kit.client.count(retrying=True) == 1
    kit.advance("1h")
    assert kit.result(*ORDER) == ["parcel:1", "completed", "box"]
    assert kit.instance(*ORDER).keys == ["order:1"]
    kit.advance("1d")
    assert kit.result("parcel", "parcel:2") == "letter"


def test_a_cancel_runs_its_handler(kit):
    kit.start(*ORDER, Add(price=1))
    kit.cancel(*ORDER, reason="fraud")
    assert (kit.status(*ORDER), kit.state(*ORDER)["events"]) == ("canceled", ["fraud"])


def test_a_rejected_message_is_its_callers_error_and_a_dead_letter(kit):
    with pytest.raises(wfms.Error, match="empty: there is nothing to pay"):
        kit.call(*ORDER, Pay(), start=True)
    assert [letter.message for letter in kit.dead_letters()] == [{"type": "pay"}]


def test_what_cannot_be_read_is_named_but_not_quoted(kit):
    kit.start(*ORDER, Add(price=1))
    kit.post(*ORDER, {"type": "add", "price": "s3cret"})
    kit.post(*ORDER, {"type": "s3cret"})
    kit.client.patch(*ORDER, merge={"total": "s3cret"})
    kit.post(*ORDER, Pay())
    failures = [entry for entry in kit.client.steps(*ORDER) if entry.failure]
    assert [entry.failure.code for entry in failures] == ["bad-message", "bad-message", "bad-state"]
    assert "add.price" in failures[0].failure.message
    assert "total" in failures[2].failure.message
    assert "s3cret" not in str([(entry.failure, entry.stack) for entry in failures])


@dataclass
class Box:
    content: Any = None
    numbers: list[int] = field(default_factory=list)

    async def on_message(self, cx, message):
        deep = []
        for _ in range(150):
            deep = [deep]
        match message:
            case "raise":
                raise KeyError("nul \0 and \ud800")
            case "timer":
                cx.set_timer("t", "0s")
            case "wrong type":
                self.numbers.append("one")
            case "reply":
                return float("inf")
            case "property":
                cx.set_property("ratio", float("nan"))
            case "nan" | "object" | "deep" | "huge":
                self.content = {"nan": [float("nan")], "object": object(), "deep": deep, "huge": "x" * 17_000_000}[
                    message
                ]
            case _:
                self.content = self.content or message
        return self.content if message == "read" else None


def test_bad_instances_fault_among_good_ones(host):
    faults = {
        "raise": "error",
        "timer": "no-handler",
        "wrong type": "bad-state",
        "reply": "bad-reply",
        "property": "bad-property",
        "nan": "bad-state",
        "object": "bad-state",
        "deep": "too-large",
        "huge": "too-large",
        "good": None,
    }
    host.workflow("box")(Box)
    with TestKit(host) as kit:
        kit.client.post_all(wfms.Post("box", name, name, start=True) for name in faults)
        kit.advance("1s")
        assert {it.keys[0]: it.fault and it.fault.code for it in kit.client.list()} == faults
        assert kit.state("box", "good")["content"] == "good"
        assert "'one'" not in kit.client.steps("box", "wrong type")[-1].stack
        assert "raise KeyError" in kit.client.steps("box", "raise")[-1].stack


def test_numbers_keep_their_digits(host):
    host.workflow("box")(Box)
    with TestKit(host) as kit:
        kit.start("box", "k", "placeholder")
        kit.client.patch("box", "k", jq=".content = [0.12345678901234567890123, 123456789012345678901234567890, 0.1]")
        kit.post("box", "k", "save it again")
        numbers = [Decimal("0.12345678901234567890123"), 123456789012345678901234567890, 0.1]
        assert kit.call("box", "k", "read") == kit.state("box", "k")["content"] == numbers


def test_a_cancel_gets_through_to_a_full_host():
    host, began = wfms.Host(max_steps=1), threading.Event()
    host.workflow("order")(Order)

    @host.workflow("hog")
    @dataclass
    class Hog:
        async def on_message(self, cx, message):
            began.set()
            await asyncio.Event().wait()

    with TestKit(host) as kit:
        kit.start(*ORDER, Add(price=1))
        kit.start("hog", "k", settle=False)
        assert began.wait(PATIENCE)
        kit.cancel(*ORDER, reason="fraud", settle=False)
        until(lambda: kit.status(*ORDER) == "canceled")


def test_a_deploy_upgrades_the_state_through_each_version():
    old, new = wfms.Host(), wfms.Host()

    @old.workflow("purse")
    @dataclass
    class Euros:
        euros: int = 0

        def on_message(self, cx, euros: int):
            self.euros += euros

    @new.workflow("purse", version=3, journal_data=False)
    @dataclass
    class Mills:
        mills: int = 0

        @staticmethod
        def upgrade(version, state):
            return {"cents": state["euros"] * 100} if version == 1 else {"mills": state["cents"] * 10}

        def on_message(self, cx, message):
            return self.mills

    with TestKit(old) as kit:
        kit.start("purse", "k", 2)
        kit.deploy(new)
        assert [kit.call("purse", "k"), kit.call("purse", "k")] == [2000, 2000]
        assert kit.instance("purse", "k").version == 3
        assert kit.client.steps("purse", "k")[-1].state is None
