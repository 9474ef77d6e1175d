"""Reads JSON as the types that the user's annotations name, and says what is wrong without quoting the data."""

import contextlib
import functools
import inspect
import sys
import typing
import weakref
from collections.abc import Awaitable, Callable, Coroutine
from types import SimpleNamespace
from typing import Any, NoReturn, TypeAlias

from pydantic import PydanticUserError, TypeAdapter, ValidationError
from pydantic_core import to_json

from . import _json
from ._errors import Error, Fault, log
from ._json import ANY

Adapter: TypeAlias = TypeAdapter[Any]

_returned: weakref.WeakKeyDictionary[Callable[..., Any], Adapter] = weakref.WeakKeyDictionary()


def adapter_for(annotation: Any) -> Adapter:
    if annotation in (Any, object, NoReturn, typing.Never, inspect.Parameter.empty):
        return ANY
    try:
        hash(annotation)
    except TypeError:
        return _build(annotation)
    return _build_once(annotation)


def _build(annotation: Any) -> Adapter:
    try:
        return TypeAdapter(annotation)
    except PydanticUserError as error:
        raise TypeError(f"{annotation!r} cannot be read from JSON: {error.message}") from None


_build_once = functools.lru_cache(1024)(_build)


def _resolve(function: Callable[..., Any], annotation: Any) -> Any:
    """Resolves one annotation alone, since the others may name what is imported only for type checkers."""
    module = sys.modules.get(function.__module__)
    names = getattr(inspect.unwrap(function), "__globals__", vars(module) if module else {})
    try:
        holder = SimpleNamespace(__annotations__={"it": annotation})
        return typing.get_type_hints(holder, names, include_extras=True)["it"]
    except NameError as error:
        raise TypeError(f"the annotation {annotation!r} of {function!r} must exist at run time: {error}") from None


def parameter_adapter(function: Callable[..., Any], position: int) -> Adapter:
    parameters = list(inspect.signature(function).parameters.values())
    if position >= len(parameters):
        return ANY
    return adapter_for(_resolve(function, parameters[position].annotation))


def return_adapter(function: Callable[..., Any]) -> Adapter:
    while isinstance(function, functools.partial):
        function = function.func
    function = getattr(function, "__func__", function)
    if isinstance(function, type) or "return" not in getattr(function, "__annotations__", ()):
        return ANY
    if (adapter := _returned.get(function)) is None:
        annotation = _resolve(function, function.__annotations__["return"])
        if typing.get_origin(annotation) in (Awaitable, Coroutine):
            annotation = typing.get_args(annotation)[-1]
        adapter = _returned[function] = adapter_for(annotation)
    return adapter


def read(data: Any, adapter: Adapter, what: str, code: str, kind: type[Error] = Fault) -> Any:
    if adapter is ANY:
        return data
    try:
        text = to_json(data)
        # Strict models accept dates and tuples only from JSON text, but pydantic's parser rounds long numbers.
        if _json.may_have_long_number(text) and _json.has_long_number(data):
            return adapter.validate_python(data)
        return adapter.validate_json(text)
    except Exception as error:
        log.warning("%s cannot be read: %s", what, error)
        cause = _places(error) if isinstance(error, ValidationError) else type(error).__name__
    # Raised out here so that the first error, which quotes the data, is not in the stack trace.
    raise kind(code, f"{what} cannot be read: {cause}")


def _places(error: ValidationError) -> str:
    return ", ".join(
        f"{problem['type']} at {'.'.join(map(str, problem['loc'])) or 'the top'}" for problem in error.errors()[:5]
    )


def write(value: object, what: str, code: str, adapter: Adapter = ANY) -> bytes:
    try:
        return _json.write(value, adapter)
    except (ValueError, TypeError) as error:
        raise Fault(code, f"{what} cannot be written as JSON: {error}") from None


def check(text: bytes, adapter: Adapter, what: str, code: str) -> None:
    with contextlib.suppress(ValidationError):
        adapter.validate_json(text)
        return
    read(_json.parse(text), adapter, what, code)
