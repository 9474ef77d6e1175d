"""A loan from application to repayment, a nightly job, and a portfolio of loans."""

import logging
from collections import Counter
from dataclasses import dataclass
from typing import NoReturn

import bank
import wfms

host = wfms.Host(site="bank", path="/loans")


@dataclass
class Decision:
    approved: bool


@dataclass
class Payment:
    amount: int


@host.procedure("loan")
async def loan(cx: wfms.ProcedureContext, application: bank.Application) -> str:
    async def remind_daily() -> NoReturn:
        while True:
            await cx.sleep("reminder", "1d")
            await cx.step("remind", bank.remind, application, attempts=5)

    if not all(await cx.all(*(cx.step(name, check, application, attempts=5) for name, check in bank.CHECKS.items()))):
        return "declined"
    decision = await cx.race(cx.receive("decision", Decision, timeout="5d"), remind_daily())
    if decision is None or not decision.approved:
        return "expired" if decision is None else "declined"
    await cx.step("pay", bank.pay_out, application, attempts=5, undo=bank.refund)
    owed = application.amount
    while owed > 0:
        owed -= (await cx.receive("payment", Payment)).amount
    return "repaid"


@host.procedure("nightly")
async def nightly(cx: wfms.ProcedureContext) -> None:
    await cx.step("interest", bank.accrue_interest, attempts=5)


host.schedule("nightly", "0 2 * * *", "nightly", tz="Europe/Prague")


@host.procedure("portfolio")
async def portfolio(cx: wfms.ProcedureContext, name: str) -> dict[str, int]:
    applications = [bank.Application(f"{name}-{number}", 500 * number) for number in range(1, 201)]
    loans = (cx.child(each.id, "loan", each, key=f"loan:{each.id}", type=str) for each in applications)
    return Counter(await cx.all(*loans))


if __name__ == "__main__":
    logging.basicConfig(level=logging.INFO)
    host.run()
