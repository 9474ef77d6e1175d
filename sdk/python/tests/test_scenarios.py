"""The scenarios that every library passes."""

import asyncio
import json
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pytest
from pydantic import StrictInt
from support import until

import wfms
from wfms.testing import TestKit

SCENARIOS = json.loads((Path(__file__).parents[2] / "scenarios.json").read_bytes())["scenarios"]
IT = ("scripted", "it")


class Interpreter:
    def __init__(self, cx, calls):
        self.cx, self.calls = cx, calls

    async def run(self, it):
        cx = self.cx
        match it:
            case {"step": name}:
                policy = {option: it.get(option) for option in ("attempts", "after", "timeout")}
                undo = (lambda _: self.note(f"undo {name}", it.get("undo_fails", 0))) if it.get("undo") else None
                return await cx.step(name, self.step, it, undo=undo, **policy)
            case {"sleep": name}:
                return await cx.sleep(name, it["for"])
            case {"receive": name}:
                message = await cx.receive(name, Numbered if it.get("numbered") else Any, timeout=it.get("timeout"))
                return vars(message) if isinstance(message, Numbered) else message
            case {"post": workflow}:
                return await cx.post(workflow, it["key"], it["message"], start=True)
            case {"child": name}:
                return await cx.child(name, it.get("workflow", "double"), it["input"])
            case {"all": branches}:
                return await cx.all(*map(self.run, branches))
            case {"race": branches}:
                return await cx.race(*map(self.run, branches))
            case {"then": parts}:
                return [await self.run(part) for part in parts]
            case {"repeat": times}:
                return [await self.run(it["do"]) for _ in range(times)]
            case {"try": part}:
                try:
                    return await self.run(part)
                except wfms.StepError as error:
                    return error.code
        raise AssertionError(it)

    async def step(self, it):
        if self.note(it["step"], it.get("fails", 0)) <= it.get("hangs", 0):
            await asyncio.Event().wait()
        return it.get("returns", it["step"])

    def note(self, call, fails):
        self.calls.append(call)
        if self.calls.count(call) <= fails:
            raise wfms.Error("broken", f"{call} is broken")
        return self.calls.count(call)


@dataclass
class Numbered:
    type: str
    n: StrictInt


def host_for(program, calls):
    host = wfms.Host()

    @host.procedure("scripted")
    async def scripted(cx):
        return await Interpreter(cx, calls).run({"then": program})

    @host.procedure("double")
    async def double(cx, number: int):
        return 2 * number

    @host.procedure("waiter")
    async def waiter(cx):
        await cx.receive("never")

    return host


def observe(kit, calls):
    instance = kit.instance(*IT)
    return {
        "status": instance.status,
        "result": instance.result,
        "fault": instance.fault and instance.fault.code,
        "waiting_for": instance.waiting_for,
        "calls": calls,
        "sorted_calls": sorted(calls),
        "dead_letters": [letter.failure.code for letter in kit.dead_letters()],
        "children": [child.status for child in kit.client.list(parent=instance.id)],
    }


def repair(kit, how):
    body = {"action": "rewind" if "to" in how else "patch", "with": how}
    url = f"{kit.url}/v1/instances/{kit.instance(*IT).id}/repairs"
    request = urllib.request.Request(url, json.dumps(body).encode(), {"Authorization": f"Bearer {kit.token}"})
    urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request).close()


def act(kit, action, calls):
    match action:
        case {"start": value}:
            kit.start(*IT, value, settle=False)
        case {"post": message}:
            kit.post(*IT, message, id=action.get("id"), settle=False)
        case {"advance": duration}:
            kit.advance(duration)
        case {"crash": True}:
            kit.crash(settle=False)
        case {"deploy": program}:
            kit.deploy(host_for(program, calls), settle=False)
        case {"command": command}:
            getattr(kit, command)(*IT, settle=False)
        case {"repair": how}:
            repair(kit, how)
        case {"expect": expected}:
            seen = observe(kit, calls)
            assert {name: seen[name] for name in expected} == expected, kit.instance(*IT)
        case _:
            raise AssertionError(action)
    if "until_calls" in action:
        until(lambda: len(calls) >= action["until_calls"])
    else:
        kit.settle()


@pytest.mark.parametrize("scenario", SCENARIOS, ids=lambda scenario: scenario["name"])
def test_scenario(scenario):
    calls = []
    with TestKit(host_for(scenario["program"], calls)) as kit:
        for action in scenario["script"]:
            act(kit, action, calls)
