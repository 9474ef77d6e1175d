"""The Python host of the benchmarks. It prints `ready` once it is registered."""

from dataclasses import dataclass

import wfms

host = wfms.Host(site="bench", path="/sdk")

PAD = "x" * 1000


async def echo(value: object) -> object:
    return value


@host.procedure("steps")
async def steps(cx: wfms.ProcedureContext, count: int) -> int:
    for _ in range(count):
        await cx.step("step", echo, PAD)
    return count


async def number(value: int) -> int:
    return value


@host.procedure("short")
async def short(cx: wfms.ProcedureContext) -> int:
    return await cx.step("one", number, 1) + await cx.step("two", number, 2) + await cx.step("three", number, 3)


@host.procedure("long")
async def long(cx: wfms.ProcedureContext, count: int) -> int:
    for each in range(count):
        await cx.step("step", number, each)
    return count


@host.workflow("counter")
@dataclass
class Counter:
    count: int = 0
    pad: str = PAD

    async def on_message(self, cx: wfms.Context, message: object) -> int:
        self.count += 1
        return self.count


if __name__ == "__main__":
    host.run(on_ready=lambda: print("ready", flush=True))
