"""The Python host of the fault run. ../sagas.rs describes its workflows."""

import asyncio
import logging
import random
from dataclasses import dataclass, field

import wfms

host = wfms.Host(site="sagas", shutdown_timeout="1s")


async def draw(*_):
    await asyncio.sleep(random.random() / 10)
    return random.getrandbits(32)


@host.procedure("saga")
async def saga(cx, key):
    drawn = []
    for _ in range(3):
        drawn.append(await cx.step("draw", draw, undo=draw))
        await cx.post("tally", key, drawn[-1], start=True)
    echoed, _ = await cx.all(cx.child("echo", "echo", drawn[0]), cx.receive("go"))
    await cx.sleep("rest", "200ms")
    return [*drawn, echoed]


@host.procedure("echo")
async def echo(cx, number):
    return number


@host.workflow("tally")
@dataclass
class Tally:
    numbers: list[int] = field(default_factory=list)

    async def on_message(self, cx, number):
        self.numbers.append(number)


logging.basicConfig()
host.run(on_ready=lambda: print("saga host is ready", flush=True))
