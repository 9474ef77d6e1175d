"""Finds the daemons and the token: from arguments, the environment, or the file that `wfms dev` writes."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from yarl import URL

from ._errors import Error

_DEFAULT_URL = "http://127.0.0.1:7420"


@dataclass(frozen=True)
class Address:
    urls: tuple[str, ...]
    token: str = field(repr=False)


def find_address(url: str | None, token: str | None, role: Literal["host", "operator"]) -> Address:
    url = url or os.environ.get("WFMS_URL")
    token = (token or os.environ.get("WFMS_TOKEN") or "").strip()
    if token:
        return Address(_split(url or _DEFAULT_URL), token)
    folder = Path(os.environ.get("XDG_STATE_HOME", ""))
    path = (folder if folder.is_absolute() else Path.home() / ".local/state") / "wfms/dev.json"
    try:
        dev = json.loads(path.read_bytes())
        address = Address(_split(dev["url"]), dev[f"{role}_token"])
    except FileNotFoundError:
        raise Error("no-token", "there is no token: run `wfms dev`, or set WFMS_TOKEN") from None
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise Error("no-token", f"{path} cannot be read ({error!r}): run `wfms dev`, or set WFMS_TOKEN") from None
    # The development token is never sent to another daemon.
    if url and _split(url) != address.urls:
        raise Error("no-token", f"there is no token for {url}: set WFMS_TOKEN, or run `wfms dev` and give no URL")
    return address


def _split(text: str) -> tuple[str, ...]:
    urls = tuple(url.strip().rstrip("/") for url in text.split(","))
    for url in urls:
        if not url.startswith(("http://", "https://")) or not URL(url).host:
            raise ValueError(f"{url!r} is not a daemon's URL, such as {_DEFAULT_URL}")
    return urls
