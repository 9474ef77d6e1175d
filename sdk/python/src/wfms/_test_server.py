"""The process `wfms test-server`: the real engine, on a store in memory with a clock that can be moved."""

import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

from ._errors import Error


def find_program() -> str:
    """The `wfms` program: `WFMS_BIN`, else the one that came with this package, else one on the `PATH`."""
    if named := os.environ.get("WFMS_BIN"):
        return os.path.abspath(shutil.which(named) or named)
    places = [sysconfig.get_path("scripts"), str(Path(sys.executable).parent), *os.get_exec_path()]
    if found := shutil.which("wfms", path=os.pathsep.join(places)):
        return found
    raise FileNotFoundError("the wfms program is neither beside Python nor on the PATH: set WFMS_BIN to it")


class Server:
    def __init__(self) -> None:
        command = [find_program(), "test-server"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)
        try:
            greeting = self._read()
        except BaseException:
            self.close()
            raise
        self.url: str = greeting["url"]
        self.host_token: str = greeting["host_token"]
        self.operator_token: str = greeting["operator_token"]

    def command(self, line: str) -> None:
        print(line, file=self._process.stdin, flush=True)
        if error := self._read().get("error"):
            raise Error("test-server", f"{line}: {error}")

    def close(self) -> None:
        # It exits at the end of its input, unless a command was interrupted.
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.communicate(timeout=5)
        with self._process:
            self._process.kill()

    def _read(self) -> Any:
        assert self._process.stdout is not None
        if line := self._process.stdout.readline():
            return json.loads(line)
        raise Error("test-server", f"`wfms test-server` has exited with the status {self._process.wait()}")
