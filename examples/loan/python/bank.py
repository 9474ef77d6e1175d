"""The bank's side effects. These only log; real ones would call other services."""

import logging
from dataclasses import dataclass

import wfms

log = logging.getLogger("bank")


@dataclass
class Application:
    id: str
    amount: int


@dataclass
class Transfer:
    reference: str
    amount: int


def check_credit(application: Application) -> bool:
    return application.amount <= 50_000


def check_fraud(application: Application) -> bool:
    return application.amount > 0


def check_identity(application: Application) -> bool:
    return application.id != ""


CHECKS = {"credit": check_credit, "fraud": check_fraud, "identity": check_identity}


def remind(application: Application) -> None:
    log.info("loan %s still needs a decision", application.id)


def pay_out(application: Application) -> Transfer:
    # A step runs at least once. By this reference the payment provider knows a repeat.
    reference = wfms.current_step().idempotency_key
    log.info("paid out %d for loan %s", application.amount, application.id)
    return Transfer(reference, application.amount)


def refund(transfer: Transfer) -> None:
    log.info("took back %d", transfer.amount)


def accrue_interest() -> None:
    log.info("accrued interest")
