"""The scalar types of a jobs file, each parsed from its raw text."""

import re
import unicodedata
from contextlib import suppress
from functools import lru_cache

from tidegate.dependency.rule_syntax import parse_over
from tidegate.scheduler.loader.diagnostics import quote_value
from tidegate.scheduler.loader.value_types import Command, ListOf, Scalar
from tidegate.scheduler.model import broker_url
from tidegate.scheduler.model.batches import MAX_BATCH_SIZE
from tidegate.scheduler.model.definitions import ALERT_EVENTS
from tidegate.scheduler.model.formatting import find_closest_match
from tidegate.scheduler.model.variables import check_references
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.validation import parse_interval
from tidegate.signals.time.durations import parse_duration
from tidegate.signals.time.zone_names import find_zone

MAX_JOB_NAME_BYTES = 250  # a job's name is also that of its log directory
_MAX_NAME_BYTES = 100
_MAX_COUNT = 1_000_000_000
_JOINERS = "\u200c\u200d"  # not printable by themselves, but part of Persian and Indic spelling
_BATCH_UNITS = ["day", "week", "month"]
_BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}
_INTEGER = re.compile(r"([+-]?\d{1,18})(?:\.0*)?")
_DECIMAL = r"\d{1,18}(?:\.\d{0,18})?|\.\d{1,18}"
_SIZE = re.compile(rf"({_DECIMAL}) ?(?:([kmg])(i?)b?|b)", re.IGNORECASE)
_ENV_NAME = "[A-Za-z_][A-Za-z0-9_]*"
_URL = re.compile(r"([A-Za-z][A-Za-z0-9+.-]*)://(.*)")
_ANY_SCALAR = {"type": ["string", "number", "boolean"]}
_STRING = {"type": "string"}


def make_integer_type(minimum: int, maximum: int = _MAX_COUNT) -> Scalar:
    """Return the type of integers in [minimum, maximum]."""

    def parse_value(text: str) -> int:
        match = _INTEGER.fullmatch(text.strip())
        if not match or not minimum <= int(match[1]) <= maximum:
            raise InputError(f"{quote_value(text)} is not a whole number from {minimum:,} to {maximum:,}")
        return int(match[1])

    return Scalar(parse_value, {"type": "integer", "minimum": minimum, "maximum": maximum})


def make_keyword_type(*choices: str) -> Scalar:
    """Return the type that accepts one of `choices`, in any letter case."""

    def parse_value(text: str) -> str:
        word = text.strip().lower()
        if word not in choices:
            raise InputError(f"{quote_value(text)} is not one of {', '.join(choices)}")
        return word

    return Scalar(parse_value, {"enum": list(choices)})


def _parse_name(text: str, max_bytes: int = _MAX_NAME_BYTES) -> str:
    """Return `text` in NFC. It must be safe as a file name and on a terminal."""
    name = unicodedata.normalize("NFC", text[: 4 * max_bytes])
    if len(name.encode()) > max_bytes:
        reason = f"is longer than {max_bytes} bytes"
    elif not name.isprintable() and not all(c.isprintable() or c in _JOINERS for c in name):
        reason = "contains a control or invisible character"
    elif "/" in name:
        reason = "contains a slash"
    elif name in ("", ".", ".."):
        reason = "is empty or refers to a directory"
    elif name[0] == "-":
        reason = "starts with a dash, like an option"
    elif name != name.strip():
        reason = "starts or ends with a space"
    else:
        return name
    raise InputError(f"the name {quote_value(text)} {reason}; choose another")


def _parse_job_name(text: str) -> str:
    if ":" in text:
        raise InputError(f"the job name {quote_value(text)} contains a colon; choose another")
    return _parse_name(text, MAX_JOB_NAME_BYTES)


def _parse_job_reference(text: str) -> str:
    return "/" + _parse_job_name(text[1:]) if text.startswith("/") else _parse_job_name(text)


def _parse_matrix_value(text: str) -> str:
    """Return `text` in NFC. It must be valid at the end of a job's name."""
    with suppress(InputError):
        if text and text == text.strip():
            return _parse_job_name("_." + text)[2:]
    raise InputError(
        f"{quote_value(text)} cannot be part of a job's name, which is printable text with no slash, colon or "
        f"outer space, of at most {MAX_JOB_NAME_BYTES} bytes; give the value a short name and its own `env`, "
        "as in {orders: {env: {SOURCE: data/orders}}}"
    )


def _parse_dimension_name(text: str) -> str:
    if not re.fullmatch(_ENV_NAME, text) or len(text) > _MAX_NAME_BYTES:
        raise InputError(
            f"{quote_value(text)} is not a dimension name; use at most {_MAX_NAME_BYTES} letters, digits and _, "
            "with no digit first"
        )
    return text


def _parse_label(text: str) -> str:
    """Return an owner or a tag in NFC. It is never a file name, so it may contain a slash or a colon."""
    label = unicodedata.normalize("NFC", _parse_non_empty(text).strip())
    if len(label.encode()) > _MAX_NAME_BYTES or not all(c.isprintable() or c in _JOINERS for c in label):
        raise InputError(f"{quote_value(text)} is not printable text of at most {_MAX_NAME_BYTES} bytes")
    return label


def _parse_non_empty(text: str) -> str:
    if not text.strip():
        raise InputError("it is empty; give it a value or remove it")
    return text


def _parse_directory(text: str) -> str:
    if "$" in text:
        raise InputError("variables are not expanded here; write the path out, or set $TIDEGATE_STATE_DIRECTORY")
    return _parse_non_empty(text)


def _parse_boolean(text: str) -> bool:
    if (value := _BOOLEANS.get(text.strip().lower())) is None:
        raise InputError(f"{quote_value(text)} is not true or false")
    return value


def _parse_count_or_keyword(keywords: dict[str, int | None], expected: str, text: str) -> int | None:
    word = text.strip().lower()
    if word in keywords:
        return keywords[word]
    try:
        return int(COUNT.parse(text))
    except InputError:
        raise InputError(f"{quote_value(text)} is not {expected} or a whole number from 1") from None


def _parse_parallel(text: str) -> int | None:
    return _parse_count_or_keyword(
        {word: None if enabled else 1 for word, enabled in _BOOLEANS.items()}, "true, false", text
    )


def _parse_batch(text: str) -> int | str | None:
    if (word := text.strip().lower()) in _BATCH_UNITS:
        return word
    if word in _BOOLEANS:
        return "all" if _BOOLEANS[word] else None
    size = _parse_count_or_keyword({}, "day, week, month, true, false", text)
    if size and size > MAX_BATCH_SIZE:
        raise InputError(f"a batch has at most {MAX_BATCH_SIZE:,} instances; write `true` for the largest size")
    return size


def _parse_need(text: str) -> int | None:
    return _parse_count_or_keyword({"all": None, "any": 1}, "all, any", text)


def _parse_factor(text: str) -> float:
    if not re.fullmatch(_DECIMAL, text.strip()) or not 1 <= float(text.strip()) <= 1000:
        raise InputError(f"{quote_value(text)} is not a factor from 1 to 1,000, such as 2 or 1.5")
    return float(text.strip())


def _parse_share(text: str) -> float:
    match = re.fullmatch(rf"({_DECIMAL}) ?(%?)", text.strip())
    share = float(match[1]) / (100 if match[2] else 1) if match else 0
    if not 0 < share <= 1:
        raise InputError(f"{quote_value(text)} is not a share above 0 and at most 1, such as 0.5 or 50%")
    return share


def _parse_positive_duration(text: str) -> float:
    seconds = parse_duration(text)
    if seconds <= 0:
        raise InputError("it must be longer than zero; remove the key for its default")
    return seconds


def _parse_size(text: str) -> int:
    match = _SIZE.fullmatch(text.strip())
    if not match:
        raise InputError(f"{quote_value(text)} is not a size with a unit, such as 500KB, 100MB or 1GiB")
    power = "kmg".index(match[2].casefold()) + 1 if match[2] else 0
    size = round(float(match[1]) * (1024 if match[3] else 1000) ** power)
    if not 1000 <= size <= 10**12:
        raise InputError(f"{quote_value(text)} is not from 1KB to 1000GB")
    return int(size)


def _parse_pattern(text: str) -> str:
    # The `glob` module recurses for each directory in a pattern, and walks the tree again for each **.
    if text.count("/") > 100 or text.count("**") > 1:
        raise InputError(f"{quote_value(text)} is too complex; use at most one ** and 100 directories")
    return _parse_non_empty(text)


@lru_cache(maxsize=1024)
def _find_zone_or_error(text: str) -> tuple[str, str | None]:
    """Return the zone name and any error. Cached: a suggestion takes milliseconds, and jobs may share a typo."""
    try:
        return find_zone(text), None
    except InputError as error:
        return text, str(error)


def _parse_business_day(text: str) -> int:
    if not re.fullmatch(r"[+-]?0?([1-9]|[12]\d|3[01])", text.strip(), re.ASCII):
        raise InputError(f"{quote_value(text)} is not a business day: use 1 to 31, or -1 to -31 to count from the end")
    return int(text)


def _parse_zone(text: str) -> str:
    zone, error = _find_zone_or_error(text[:100])
    if error:
        raise InputError(error)
    return zone


def _parse_env_name(text: str) -> str:
    if "=" in text:  # the value may be a password, so it is not quoted
        raise InputError(f"{quote_value(text.partition('=')[0])} is followed by =; write NAME: VALUE")
    if not re.fullmatch(_ENV_NAME, text):
        raise InputError(f"{quote_value(text)} is not a variable name; use letters, digits and _, with no digit first")
    if text.startswith("TG_"):
        raise InputError(f"{quote_value(text)} starts with TG_, which is reserved for Tidegate; choose another name")
    return text


def _parse_env_value(text: str) -> str:
    check_references(text)
    return text


def _parse_function_reference(text: str) -> str:
    module, _, function = text.strip().partition(":")
    if not all(part.isidentifier() for part in (*module.split("."), *function.split("."))) or module.endswith(".py"):
        raise InputError(
            f"{quote_value(text)} is not module:function; for render() in reports/daily.py, write reports.daily:render"
        )
    return text.strip()


def _parse_arguments(items: list[str]) -> tuple[str, ...]:
    if not items or not items[0]:
        raise InputError("an argument list must start with the program to run")
    return tuple(items)


# A URL may contain a secret, so these messages never repeat it.
def _parse_database_url(text: str) -> str:
    match = _URL.fullmatch(text.strip())
    dialect, plus, driver = match[1].lower().partition("+") if match else ("", "", "")
    if not match or dialect not in ("postgres", "postgresql", "sqlite"):
        raise InputError("expected a URL such as postgresql://user@host/name or sqlite:///path/to/file.db")
    if dialect != "sqlite":
        with suppress(ImportError):  # a missing driver is reported when the database is opened
            from tidegate.scheduler.model.postgres_url import parse_connection_parameters

            parse_connection_parameters(text.strip())
    return f"{'postgresql' if dialect == 'postgres' else dialect}{plus}{driver}://{match[2]}"


def _parse_broker_url(text: str) -> str:
    if not _URL.fullmatch(text.strip()):
        raise InputError("expected a URL such as redis://host:6379/0")
    broker_url.redact_broker_url(text.strip())
    return text.strip()


def _parse_alert_event(text: str) -> str:
    if text not in ALERT_EVENTS:
        closest_match = find_closest_match(text, ALERT_EVENTS)
        suggestion = f"did you mean {closest_match}? The" if closest_match else "the"
        raise InputError(f"{quote_value(text)} is not an event; {suggestion} events are {', '.join(ALERT_EVENTS)}")
    return text


def _parse_notify_url(text: str) -> str:
    if "://" not in text and not text.strip().startswith("${"):
        raise InputError("expected an Apprise URL such as slack://${TOKEN}; for a program, write {command: ./page.sh}")
    return text.strip()


TEXT = Scalar(str, _ANY_SCALAR)
NON_EMPTY = Scalar(_parse_non_empty, _ANY_SCALAR)
DIRECTORY = Scalar(_parse_directory, _STRING)
NAME = Scalar(_parse_name, _ANY_SCALAR)
JOB_NAME = Scalar(_parse_job_name, _ANY_SCALAR)
JOB_REFERENCE = Scalar(_parse_job_reference, _ANY_SCALAR)
DIMENSION_NAME = Scalar(_parse_dimension_name, {"pattern": f"^{_ENV_NAME}$"})
MATRIX_VALUE = Scalar(_parse_matrix_value, _ANY_SCALAR)
LABEL = Scalar(_parse_label, _ANY_SCALAR)
BOOLEAN = Scalar(_parse_boolean, {"type": "boolean"})
COUNT = make_integer_type(1)
PARALLEL = Scalar(_parse_parallel, {"anyOf": [BOOLEAN.json, COUNT.json]})
BATCH = Scalar(
    _parse_batch, {"anyOf": [{"enum": _BATCH_UNITS}, BOOLEAN.json, {**COUNT.json, "maximum": MAX_BATCH_SIZE}]}
)
NEED = Scalar(_parse_need, {"anyOf": [{"enum": ["all", "any"]}, COUNT.json]})
FACTOR = Scalar(_parse_factor, {"type": "number", "minimum": 1, "maximum": 1000})
SHARE = Scalar(_parse_share, {"type": ["number", "string"], "exclusiveMinimum": 0, "maximum": 1})
DURATION = Scalar(parse_duration, {"anyOf": [_STRING, {"const": 0}], "examples": ["30s", "1h30m", "2 days"]})
POSITIVE_DURATION = Scalar(_parse_positive_duration, {**_STRING, "examples": ["30s", "1h30m", "2 days"]})
SIZE = Scalar(_parse_size, {**_STRING, "examples": ["100MB"]})
ZONE = Scalar(_parse_zone, {**_STRING, "examples": ["UTC", "America/New_York"]})
INTERVAL = Scalar(parse_interval, {**_STRING, "examples": ["90m", "14d", "4w"]})
BUSINESS_DAY = Scalar(_parse_business_day, {"type": "integer", "minimum": -31, "maximum": 31, "not": {"const": 0}})
OVER = Scalar(parse_over, {**_STRING, "examples": ["previous", "latest", "last 7d", "-1d", "-6d..0d"]})
PATTERN = Scalar(_parse_pattern, _STRING)
ENV_NAME = Scalar(_parse_env_name, {"pattern": f"^(?!TG_){_ENV_NAME}$"})
ENV_VALUE = Scalar(_parse_env_value, _ANY_SCALAR)
FUNCTION = Scalar(_parse_function_reference, {**_STRING, "pattern": "^[^:]+:[^:]+$"})
COMMAND = Command(NON_EMPTY, ListOf(TEXT, _parse_arguments))
DATABASE_URL = Scalar(_parse_database_url, _STRING)
BROKER_URL = Scalar(_parse_broker_url, _STRING)
ALERT_EVENT = Scalar(_parse_alert_event, {"enum": list(ALERT_EVENTS)})
NOTIFY_URL = Scalar(_parse_notify_url, _STRING)
