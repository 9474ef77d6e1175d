import os
from pathlib import Path

import pytest
from support import Daemon

import wfms
from wfms.testing import find_program


@pytest.fixture(autouse=True)
def environment(monkeypatch, tmp_path):
    """Keeps the developer's own daemon out of reach, and gives child processes the same package and program."""
    program = find_program()
    for name in [name for name in os.environ if name.startswith("WFMS_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("WFMS_BIN", program)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "config"))
    monkeypatch.setenv("PYTHONPATH", str(Path(wfms.__file__).parents[1].resolve()))


@pytest.fixture
def host():
    return wfms.Host()


@pytest.fixture
def daemon(tmp_path):
    daemon = Daemon(tmp_path)
    with daemon.client:
        yield daemon
    daemon.kill()
