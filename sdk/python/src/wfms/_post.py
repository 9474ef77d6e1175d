"""A message on its way to an instance."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, Literal, TypeAlias, TypedDict

from . import _json, _types
from ._time import Duration, When, moment, span

OnParentEnd: TypeAlias = Literal["cancel", "terminate", "leave"]


class PostOptions(TypedDict, total=False):
    """The keyword arguments of `Post`."""

    id: str | None
    at: When | None
    expires_after: Duration | None
    site: str | None
    path: str | None


class StartingPostOptions(PostOptions, total=False):
    start: bool


@dataclass(frozen=True, slots=True)
class Post:
    """A message for the instance of the workflow `to` that has `key`. If `key` is None, `to` is an instance's id."""

    to: str
    key: str | None
    message: Any = None
    _: KW_ONLY
    start: bool = False
    """Creates the instance if it does not exist."""
    id: str | None = None
    """A repeat with the same id has no effect."""
    at: When | None = None
    """It is not handled before this."""
    expires_after: Duration | None = None
    """How long it waits for an instance that does not exist."""
    site: str | None = None
    path: str | None = None


def write_post(post: Post, **defaults: Any) -> bytes:
    fields = _json.given(
        start=post.start or None,
        id=post.id,
        at=None if post.at is None else moment(post.at),
        expires_after=None if post.expires_after is None else span(post.expires_after),
        site=post.site,
        path=post.path,
    )
    return _with_message(_json.given(**defaults) | target(post.to, post.key) | fields, post.message)


def write_child(workflow: str, key: str | None, message: Any, on_parent_end: OnParentEnd | None) -> bytes:
    return _with_message(_json.given(workflow=workflow, key=key, child=True, on_parent_end=on_parent_end), message)


def target(to: str, key: str | None) -> _json.Object:
    return {"instance": to} if key is None else {"workflow": to, "key": key}


def _with_message(fields: _json.Object, message: Any) -> bytes:
    return _json.record(fields, {"message": _types.write(message, "the message", "bad-message")})
