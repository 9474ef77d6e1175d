"""A host whose steps each wait for a byte of input."""

import os
import sys

import wfms

host = wfms.Host(shutdown_timeout=sys.argv[1])


def wait(name):
    print(name, "began", flush=True)
    os.read(0, 1)


@host.procedure("p")
async def procedure(cx):
    await cx.step("first", wait, "first")
    await cx.step("second", wait, "second")


host.run(on_ready=lambda: print("ready", flush=True))
