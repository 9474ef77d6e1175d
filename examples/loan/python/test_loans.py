import asyncio
import logging
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from aiohttp import test_utils

import bank
import webhook
import wfms
from loans import host
from wfms.testing import TestKit

LOAN = ("loan", "loan:7")


@pytest.fixture
def kit(caplog):
    caplog.set_level(logging.INFO, "bank")
    with TestKit(host) as kit:
        yield kit


def apply(kit, amount=900):
    kit.start(*LOAN, {"id": "7", "amount": amount})


def decide(kit, approved=True):
    kit.post(*LOAN, {"type": "decision", "approved": approved})


def pay(kit, event_id, amount):
    async def send():
        app = webhook.application(wfms.Client(url=kit.url, token=kit.token))
        async with test_utils.TestClient(test_utils.TestServer(app)) as provider:
            return (await provider.post("/payments", json={"id": event_id, "loan": "7", "amount": amount})).status

    status = asyncio.run(send())
    kit.settle()
    return status


def test_a_loan_is_approved_after_two_reminders_and_repaid(kit, caplog):
    apply(kit)
    kit.advance("2d 1h")
    kit.crash()
    decide(kit)
    kit.advance("2d")
    pay(kit, "a", 900)
    assert kit.result(*LOAN) == "repaid"
    assert caplog.messages.count("loan 7 still needs a decision") == 2
    assert caplog.messages.count("paid out 900 for loan 7") == 1


def test_a_failed_check_declines(kit):
    apply(kit, 60_000)
    assert kit.result(*LOAN) == "declined"


def test_a_refusal_declines(kit):
    apply(kit)
    decide(kit, approved=False)
    assert kit.result(*LOAN) == "declined"


def test_a_check_is_tried_again(kit, monkeypatch):
    def flaky(application):
        if wfms.current_step().attempt < 3:
            raise ConnectionError("the bureau is down")
        return True

    monkeypatch.setitem(bank.CHECKS, "credit", flaky)
    apply(kit)
    kit.advance("1m")
    assert kit.instance(*LOAN).waiting_for == ["decision"]


def test_an_application_expires_after_five_days(kit):
    apply(kit)
    kit.advance("4d 23h")
    assert kit.status(*LOAN) == "idle"
    kit.advance("1h")
    assert kit.result(*LOAN) == "expired"


def test_payments_may_come_early_twice_or_during_a_suspension(kit):
    assert pay(kit, "early", 300) == 202
    apply(kit)
    decide(kit)
    pay(kit, "twice", 300)
    pay(kit, "twice", 300)
    kit.suspend(*LOAN)
    pay(kit, "suspended", 300)
    assert kit.status(*LOAN) == "suspended"
    kit.resume(*LOAN)
    assert kit.result(*LOAN) == "repaid"
    assert kit.dead_letters() == []


def test_the_webhook_refuses_a_bad_event(kit):
    assert pay(kit, "a", -5) == 400


def test_a_cancel_takes_the_money_back(kit, caplog):
    apply(kit)
    decide(kit)
    kit.cancel(*LOAN)
    assert kit.status(*LOAN) == "canceled"
    assert caplog.messages.count("took back 900") == 1


def test_the_nightly_job_runs_at_two_in_prague(kit):
    kit.advance("3d")
    jobs = kit.client.list(workflow="nightly", status="completed")
    ticks = [datetime.fromisoformat(job.keys[0].removeprefix("nightly:")) for job in jobs]
    # One night a year has no 02:00.
    assert [tick.astimezone(ZoneInfo("Europe/Prague")).strftime("%H:%M") for tick in ticks].count("02:00") >= 2


def test_a_portfolio_counts_the_results_of_200_loans(kit):
    kit.start("portfolio", "spring", "spring")
    refusal = {"type": "decision", "approved": False}
    kit.client.post_all(wfms.Post("loan", f"loan:spring-{number}", refusal) for number in range(3, 101))
    kit.post("loan", "loan:spring-1", {"type": "decision", "approved": True})
    kit.post("loan", "loan:spring-1", {"type": "payment", "amount": 500})
    kit.advance("5d")
    assert kit.result("portfolio", "spring") == {"repaid": 1, "expired": 1, "declined": 198}
