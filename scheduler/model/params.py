"""Job parameters: text values that a job declares with defaults, and that a request may override."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache

import msgspec

from tidegate.scheduler.model.formatting import find_closest_match
from tidegate.signals.errors import InputError

type Params = dict[str, str]

MAX_PARAMS = 100
MAX_PARAMS_BYTES = 64_000  # of the names and values of one job's defaults, or of one request
_MAX_DISPLAYED_LENGTH = 80
_MAX_LISTED_NAMES = 20


def parse_params(values: Mapping[str, object] | Sequence[str]) -> Params:
    """Return the parameters in a mapping, or in `NAME=VALUE` strings. Raise InputError if one is invalid."""
    if isinstance(values, Mapping):
        pairs = list(values.items())
    else:
        pairs = [_split_assignment(text) for text in ([values] if isinstance(values, str) else values)]
    params: Params = {}
    for name, value in pairs:
        if type(value) is not int and not isinstance(value, str):  # True and 1.10 have more than one spelling
            raise InputError(f"the parameter {name!r} must be text, not {type(value).__name__}; quote its value")
        if params.setdefault(str(name), str(value)) != str(value):
            raise InputError(f"the parameter {name!r} is given twice, with different values")
    validate_params(params)
    return params


def validate_params(params: Mapping[str, str]) -> None:
    """Raise InputError if `params` exceed the limits, or if no environment variable could hold one."""
    if len(params) > MAX_PARAMS:
        raise InputError(f"there are {len(params):,} parameters; the limit is {MAX_PARAMS}")
    byte_count = 0
    for name, value in params.items():
        try:
            byte_count += len(name.encode()) + len(value.encode())
        except UnicodeEncodeError:
            raise InputError(f"the parameter {name!r} is not valid UTF-8") from None
        if "\0" in value:
            raise InputError(f"the parameter {name!r} contains a NUL character")
    if byte_count > MAX_PARAMS_BYTES:
        raise InputError(
            f"the parameters have {byte_count:,} bytes; the limit is {MAX_PARAMS_BYTES:,}, so pass the path of a file"
        )


def validate_params_declared(params: Mapping[str, str], declared_names: Collection[str]) -> None:
    """Raise InputError for one of `params` that is not in `declared_names`, those of the request's jobs."""
    for name in params:
        if name not in declared_names:
            if suggestion := find_closest_match(name[:100], declared_names):
                fix = f"did you mean {suggestion!r}?"
            elif declared_names:
                fix = f"the declared ones are {', '.join(sorted(declared_names)[:_MAX_LISTED_NAMES])}"
            else:
                fix = "add it to the job's `params`, with a default"
            raise InputError(f"no job of this request declares the parameter {name[:100]!r}; {fix}")


def resolve_params(defaults: Params, encoded: str | None) -> Params:
    """Return the value of each parameter in `defaults`: the one in the stored `encoded`, or else its default."""
    return select_params(defaults, decode_params(encoded)) if defaults and encoded else defaults


def select_params(defaults: Params, values: Mapping[str, str]) -> Params:
    """Return `defaults`, overridden by those of `values` that it declares."""
    return {name: values.get(name, default) for name, default in defaults.items()}


def select_common_params(all_params: Sequence[Params]) -> Params:
    """Return the parameters that have one value in all of `all_params` that contain them."""
    merged = {name: value for params in all_params for name, value in params.items()}
    differing_names = {name for params in all_params for name, value in params.items() if merged[name] != value}
    return {name: value for name, value in merged.items() if name not in differing_names}


def encode_params(params: Params) -> str | None:
    """Return the stored form of `params`, which is equal for equal parameters, and None if there are none."""
    return msgspec.json.encode(params, order="sorted").decode() if params else None


@lru_cache(maxsize=256)
def decode_params(encoded: str | None) -> Params:
    """Return the parameters that `encode_params` stored. The result is shared, and must not be modified."""
    return msgspec.json.decode(encoded, type=dict[str, str]) if encoded else {}


def format_params(params: Mapping[str, str]) -> str:
    """Return `params` as one printable line, with long values truncated."""
    return ", ".join(f"{name}={_format_value(value)}" for name, value in params.items())


def _format_value(value: str) -> str:
    if len(value) > _MAX_DISPLAYED_LENGTH:
        return f"{value[:_MAX_DISPLAYED_LENGTH]!r}..."
    return value if value and value.isprintable() and not set(value) & set(" ,'\"") else repr(value)


def _split_assignment(text: str) -> tuple[str, object]:
    name, separator, value = text.partition("=")
    if not (separator and name.strip()):
        raise InputError(f"a parameter is NAME=VALUE, such as full_refresh=true, not {text[:100]!r}")
    return name.strip(), value
