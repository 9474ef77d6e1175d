"""What a step can read and change besides its state."""

from typing import Any, Unpack

from . import _json, _types
from ._held import Held
from ._post import OnParentEnd, Post, StartingPostOptions, write_child, write_post
from ._records import Instance
from ._time import When, moment


class BaseContext:
    """What state machines and procedures share."""

    def __init__(self, held: Held) -> None:
        self._held = held
        self._traceparent = held.traceparent
        self._saved_keys: list[str] = held.instance["keys"]
        self._keys = self._saved_keys
        self._saved_properties = {name: _json.write(value) for name, value in held.instance["properties"].items()}
        self._properties: dict[str, bytes] = {}

    @property
    def id(self) -> str:
        """The instance's id."""
        return self._held.id

    @property
    def traceparent(self) -> str | None:
        """The W3C `traceparent` under which this runs, for calls to other services."""
        return self._traceparent

    def set_property(self, name: str, value: object) -> None:
        """Sets a value that operators can search and group by. None removes it."""
        self._properties[name] = _types.write(value, f"the property {name!r}", "bad-property")

    def clear_property(self, name: str) -> None:
        """Removes a property, if it is set."""
        self.set_property(name, None)

    def add_key(self, key: str) -> None:
        """Adds a key by which messages find the instance. It faults with `key-taken` if the key names another."""
        if key not in self._keys:
            self._keys = [*self._keys, key]

    def remove_key(self, key: str) -> None:
        """Gives up a key, which may then name another instance."""
        self._keys = [own for own in self._keys if own != key]

    def _take_labels(self) -> dict[str, bytes]:
        """The keys and properties that have changed since the last save. A replay sets them all again."""
        written = {}
        if self._keys != self._saved_keys:
            written["keys"], self._saved_keys = _json.write(self._keys), self._keys
        if self._properties:
            saved = self._saved_properties
            changed = {name: value for name, value in self._properties.items() if saved.get(name, b"null") != value}
            self._properties = {}
            if changed:
                saved.update(changed)
                written["properties"] = _json.record({}, changed)
        return written


class Context(BaseContext):
    """A state machine's view of its instance. What it changes is saved together with the state, or not at all."""

    def __init__(self, held: Held) -> None:
        super().__init__(held)
        self._fields: _json.Object = {"status": "idle"} if held.grant["do"] == "run" else {}
        self._written: dict[str, bytes] = {}
        self._posts: list[bytes] = []

    @property
    def instance(self) -> Instance:
        """The instance as it was last saved, without this step's changes."""
        return Instance.model_validate(self._held.instance)

    @property
    def message_id(self) -> str | None:
        """The id of the message being handled, if it has one."""
        return self._held.grant.get("message_id")

    @property
    def cancel_reason(self) -> str | None:
        """The operator's reason, in `on_cancel`."""
        return self._held.grant.get("reason")

    @property
    def retries(self) -> int:
        """How many times in a row this step has been tried in vain."""
        return int(self._held.grant["retries"])

    def run_on(self) -> None:
        """Says that there is more to do now: after the save, `on_run` is called."""
        self._fields["status"] = "active"

    def go_idle(self) -> None:
        """Drops unfinished work, so that the instance waits for a message or a timer."""
        self._fields["status"] = "idle"

    def complete(self, result: object = None) -> None:
        """Ends the instance. Its parent, and whoever waits for it, get `result`."""
        if result is not None:
            self._written["result"] = _types.write(result, "the result", "bad-result")
        self._fields["status"] = "completed"

    def set_timer(self, name: str, when: When) -> None:
        """Sets or moves a timer, for which `on_timer` is called."""
        self._fields.setdefault("timers", {})[name] = moment(when)

    def clear_timer(self, name: str) -> None:
        """Removes a timer, if it is set."""
        self._fields.setdefault("timers", {})[name] = None

    def waiting_for(self, *things: str) -> None:
        """Tells operators what the instance waits for, in place of what it said before."""
        self._fields["waiting_for"] = things

    def post(self, to: str, key: str | None, message: Any = None, **options: Unpack[StartingPostOptions]) -> None:
        """Posts a message if and only if this step is saved. The arguments are those of `Post`."""
        self._posts.append(write_post(Post(to, key, message, **options)))

    def spawn(
        self, workflow: str, key: str | None, message: Any = None, *, on_parent_end: OnParentEnd | None = None
    ) -> None:
        """Starts a child, at whose end `on_child` is called."""
        self._posts.append(write_child(workflow, key, message, on_parent_end))

    def _changes(self) -> tuple[_json.Object, dict[str, bytes]]:
        posts = {"posts": _json.array(self._posts)} if self._posts else {}
        return self._fields, self._written | posts | self._take_labels()
