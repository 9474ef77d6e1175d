"""Puts a workload on the benchmarks' host, checks the results, and prints `{"seconds": S}`."""

import argparse
import asyncio
import json
import time
import uuid
from collections import defaultdict
from collections.abc import Awaitable, Callable

import wfms

AT_ONCE = 16
COUNTERS = 1000


async def each_of(count: int, job: Callable[[int], Awaitable[None]]) -> None:
    numbers = iter(range(count))

    async def work() -> None:
        for number in numbers:
            await job(number)

    await asyncio.gather(*(work() for _ in range(AT_ONCE)))


async def load(client: wfms.Client, workload: str, count: int) -> None:
    # Keys of its own, so that it can run again on the same store.
    run = uuid.uuid4().hex[:8]
    replies: defaultdict[int, list[int]] = defaultdict(list)

    async def complete(number: int, input: int, expected: int) -> None:
        key = f"{run}:{number}"
        await client.start(workload, key, input)
        if (result := await client.result(workload, key)) != expected:
            raise RuntimeError(f"{workload} {key} gave {result!r}, not {expected}")

    async def call(number: int) -> None:
        counter = number % COUNTERS
        replies[counter].append(await client.call("counter", f"{run}:{counter}", "add", start=True, id=str(number)))

    match workload:
        case "steps":
            await each_of(count, lambda number: complete(number, 100, 100))
        case "short":
            await each_of(count, lambda number: complete(number, 0, 6))
        case "long":
            await complete(0, count, count)
        case "calls":
            await each_of(count, call)
    for counter, counts in replies.items():
        if sorted(counts) != list(range(1, len(counts) + 1)):
            raise RuntimeError(f"counter {counter} replied {counts}")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workload", choices=["steps", "short", "calls", "long"])
    parser.add_argument("count", type=int)
    arguments = parser.parse_args()
    async with wfms.Client() as client:
        began = time.perf_counter()
        await load(client, arguments.workload, arguments.count)
        print(json.dumps({"seconds": time.perf_counter() - began}))


if __name__ == "__main__":
    asyncio.run(main())
