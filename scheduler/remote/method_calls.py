"""Both ends of a remote call of a `Tidegate` method. Its annotations decide how the values are decoded."""

import inspect
import json
import os
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import closing, suppress
from datetime import date
from functools import cache, partial
from typing import Any, Literal, Union, get_args, get_origin, get_type_hints

import msgspec

from tidegate.scheduler.model.users import Role
from tidegate.scheduler.remote.frames import Frame
from tidegate.scheduler.remote.http_client import ServiceClient
from tidegate.scheduler.remote.permissions import REQUIRED_ROLES, authorize_operation
from tidegate.scheduler.remote.target import URL_VARIABLE
from tidegate.signals.errors import InputError

_get_annotations = cache(get_type_hints)


def list_public_methods(api_class: type) -> list[str]:
    """Return the names of the operations of `api_class`."""
    names = (name for name, _ in inspect.getmembers(api_class, inspect.isfunction))
    return [name for name in names if not name.startswith("_") and name != "close"]


def bind_remote_methods(api: object, client: ServiceClient, callback_types: Mapping[str, type]) -> None:
    """Replace the methods of `api` with remote calls. `callback_types` has the argument type of each callback."""
    for name in list_public_methods(type(api)):
        setattr(api, name, partial(_call_remote_method, api, client, callback_types, name))


def execute_method(api: Any, request: Frame, role: Role, send_frame: Callable[[Frame], None]) -> None:
    """Call the method of `api` that `request` names, and send its callbacks' arguments and its result."""
    name = request["method"]
    authorize_operation(name, request["arguments"], api.actor, role)
    if name not in list_public_methods(type(api)):
        raise InputError(f"there is no method `{name}`")
    function = getattr(type(api), name)
    arguments = {key: _convert_argument(function, key, value) for key, value in request["arguments"].items()}

    def send_value(key: str, value: object) -> None:
        send_frame({key: msgspec.to_builtins(value)})

    api.on_plan, api.on_progress = partial(send_value, "plan"), partial(send_value, "progress")
    result = function(api, **arguments)
    if isinstance(result, Iterator):
        send_value("is_streaming", True)
        for item in result:
            send_value("item", item)
        result = None
    send_value("result", result)


def _call_remote_method(
    api: object,
    client: ServiceClient,
    callback_types: Mapping[str, type],
    name: str,
    /,
    *positional: object,
    **keywords: object,
) -> object:
    if name not in REQUIRED_ROLES:
        raise InputError(f"`{name}` works only on a local project, not with a URL; use Tidegate(path)")
    function = getattr(type(api), name)
    bound = inspect.signature(function).bind(api, *positional, **keywords)
    arguments = dict(zip(list(bound.arguments)[1:], positional, strict=False)) | keywords
    request = {
        "method": name,
        "arguments": json.loads(json.dumps(arguments, default=_encode_argument)),
        "url": None if client.url == os.environ.get(URL_VARIABLE, "").rstrip("/") else client.url,
    }
    return_type = _get_annotations(function)["return"]
    _, frames = client.start_command(request)
    try:
        while "result" not in (frame := next(frames)):
            if "is_streaming" in frame:
                return _read_items(frames, get_args(return_type)[0])
            ((key, value),) = frame.items()
            if callback := getattr(api, f"on_{key}"):
                callback(_decode_value(value, callback_types[key]))
    except BaseException:
        frames.close()
        raise
    frames.close()
    return _decode_value(frame["result"], return_type)


def _read_items(frames: Generator[Frame], item_type: Any) -> Iterator[object]:
    with closing(frames):
        while "item" in (frame := next(frames)):
            yield _decode_value(frame["item"], item_type)


def _decode_value(value: object, value_type: Any) -> object:
    return msgspec.convert(value, value_type, str_keys=True)


def _encode_argument(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    return list(value) if isinstance(value, Iterable) else str(value)


def _convert_argument(function: Callable[..., object], name: str, value: object) -> object:
    """Return `value` as the annotated type, so that no value of another type is stored in a request."""
    annotations = dict(_get_annotations(function))
    del annotations["return"]
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind == parameter.VAR_KEYWORD:  # `Unpack[SomeOptions]`
            annotations |= _get_annotations(get_args(annotations.pop(parameter.name))[0])
    if name not in annotations:
        raise TypeError(f"unexpected keyword argument {name!r}; the options are {', '.join(annotations)}")
    # The method itself rejects a wrong choice, with a better message.
    annotation: Any = str if get_origin(annotations[name]) is Literal else annotations[name]
    members = get_args(annotation) if get_origin(annotation) is Union else (annotation,)
    # As in a local call, a number is accepted for an instance's ID or a parameter's value.
    for candidate in (value, _format_scalars(value)):
        for member in members:
            if member is not date:  # a date arrives as text
                with suppress(msgspec.ValidationError):
                    return msgspec.convert(candidate, member, strict=member is not bool)
    raise InputError(f"`{name}` must be {inspect.formatannotation(annotation)}, not {value!r}")


def _format_scalars(value: object) -> object:
    if isinstance(value, dict):
        return {key: _format_scalars(item) for key, item in value.items()}
    return str(value) if isinstance(value, int | float) else value
