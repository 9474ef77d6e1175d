"""Runs the README as it is printed, on whichever copy of the package this interpreter imports."""

import os
import re
import runpy
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from support import PATIENCE, free_port, process, until

from wfms.testing import TestKit, find_program

README = (Path(__file__).parents[1] / "README.md").read_text()


def blocks(heading):
    section = README.split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(r"^```(\w+)\n(.*?)^```$", section, re.DOTALL | re.MULTILINE)


def save(code, folder):
    file = folder / code.splitlines()[0].removeprefix("# ")
    file.write_text(code)
    return file


def test_the_tutorial(tmp_path):
    programs = {"wfms": [find_program()], "python": [sys.executable], "pytest": [sys.executable, "-m", "pytest"]}
    (settings := tmp_path / "wfms.toml").touch()
    env = os.environ | {
        "WFMS_CONFIG": str(settings),
        "WFMS_API__LISTEN": f"127.0.0.1:{free_port()}",
        "WFMS_STORE__URL": f"sqlite:{tmp_path}/store.db",
    }
    ran = []
    with ExitStack() as terminals:
        for language, text in blocks("Tutorial"):
            if language == "python":
                save(text, tmp_path)
                continue
            line, _, printed = text.removeprefix("$ ").partition("\n")
            program, *args = shlex.split(line)
            if program == "pip":
                continue
            command = [*programs[program], *args]
            ran.append(line)
            if line in ("wfms dev", "python refunds.py"):
                terminal = terminals.enter_context(process(command, cwd=tmp_path, env=env, stderr=subprocess.PIPE))
                if program == "wfms":
                    until((tmp_path / "state/wfms/dev.json").exists)
                else:
                    assert "serving refund" in terminal.stderr.readline()
            else:
                output = subprocess.check_output(command, cwd=tmp_path, env=env, text=True, timeout=PATIENCE)
                assert output == printed if language == "console" else "1 passed" in output
    assert len(ran) == 4


def test_the_state_machine(tmp_path):
    [(_, code)] = blocks("State machines")
    with TestKit(runpy.run_path(str(save(code, tmp_path)))["host"]) as kit:
        kit.start("order", "order:1", "place")
        kit.advance("3d")
        assert kit.call("order", "order:1", "pay") is True
        assert kit.result("order", "order:1") == "shipped"
        assert kit.state("order", "order:1") == {"paid": True, "reminders": 1}
