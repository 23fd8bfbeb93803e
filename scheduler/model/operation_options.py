"""The keyword options of each operation, declared once.

Python's signatures, the command line's options, the HTTP bodies and the plan form all derive from these declarations.
An option that has the name of a `RequestSpec` field is stored with the request.
"""

from collections.abc import Mapping, Sequence
from datetime import date
from functools import cache
from typing import Annotated, Any, NamedTuple, TypedDict, get_args

from tidegate.signals.errors import InputError
from tidegate.signals.escaping import escape_unprintable

Names = str | Sequence[str]
ParamValues = Mapping[str, str] | Sequence[str]  # by name, or as NAME=VALUE
TimeValue = str | date  # a naive datetime is in the job's time zone

MAX_REASON_LENGTH = 500
STATUS_STATES = ("waiting", "queued", "running", "ok", "failed", "cancelled", "skipped", "stale")


class Option(NamedTuple):
    """How an option is presented. An option that is omitted is false, empty or None, according to its type."""

    help: str  # for `--help` and the OpenAPI document
    label: str = ""  # of its field in the plan form, which omits an option that has none
    fieldset: str = "How"
    placeholder: str = ""
    alias: str | None = None  # its name outside Python, if that differs
    choices: tuple[str, ...] = ()
    limits: tuple[int, int] = (1, 1_000_000_000)  # of an integer, inclusive


_DryRun = Annotated[bool, Option("Show the plan, and change nothing.")]
_ExpectPlan = Annotated[
    str | None, Option("Do nothing unless the plan still has this `digest`, which a dry run's JSON gives.")
]
_IgnoreDeps = Annotated[bool, Option("Start without waiting for anything.", "Without waiting for dependencies")]
_NoBatch = Annotated[bool, Option("Run the instances one by one, even with `batch`.", "One by one, without batches")]
_Upstream = Annotated[
    bool, Option("Add the needed instances that are not OK, transitively.", "Upstream instances that are not OK", "Add")
]
_Only = Annotated[
    Names,
    Option(
        "Keep only instances in these states.", "State", "Only those that are", choices=("missing", "failed", "stale")
    ),
]


class ReasonOptions(TypedDict, total=False):
    """Every operation that changes the store has these. Its page has `reason` beside the button that confirms it."""

    reason: Annotated[str | None, Option("Why, for the audit trail.")]


class SelectorOptions(TypedDict, total=False):
    all: Annotated[bool, Option("Select every job, instead of giving selectors.")]
    exclude: Annotated[Names, Option("Leave out the jobs that this selector matches.", placeholder="SELECTOR")]


class StatusOptions(SelectorOptions, total=False):
    state: Annotated[Names, Option("Keep only instances in these states.", choices=STATUS_STATES, placeholder="STATE")]


class ParamOptions(TypedDict, total=False):
    params: Annotated[
        ParamValues,
        Option("Set a parameter for the jobs that declare it.", "Parameter", "Parameters", "NAME=VALUE"),
    ]


class RangeOptions(TypedDict, total=False):
    start: Annotated[
        TimeValue | None,
        Option(
            "The first instance: an ID, a date or an ISO date-time.", "From", "Range", "2026-03-01, or an ID", "from"
        ),
    ]
    end: Annotated[
        TimeValue | None,
        Option(
            "The last instance, included. A date covers its whole day.",
            "To, included",
            "Range",
            "The latest that is due",
            "to",
        ),
    ]
    data: Annotated[
        bool,
        Option(
            "Pick the instances whose windows overlap the range instead.", "The range is of data, not of IDs", "Range"
        ),
    ]


class CancelOptions(SelectorOptions, RangeOptions, ReasonOptions, total=False):
    pass


class RunOptions(SelectorOptions, ReasonOptions, ParamOptions, total=False):
    upstream: _Upstream
    ignore_deps: _IgnoreDeps
    no_batch: _NoBatch


class RerunOptions(SelectorOptions, RangeOptions, ReasonOptions, ParamOptions, total=False):
    upstream: _Upstream
    downstream: Annotated[
        bool, Option("Add every dependant that is due, transitively.", "Everything downstream", "Add")
    ]
    only: _Only
    rest_of: Annotated[int | None, Option("Run what request N left undone, with its options, instead of jobs.")]
    reverse: Annotated[bool, Option("Start with the newest.", "Newest first")]
    max_parallel: Annotated[int | None, Option("At most N instances at once.", "Maximum instances at once")]
    ignore_deps: _IgnoreDeps
    no_batch: _NoBatch
    dry_run: _DryRun
    expect_plan: _ExpectPlan


class ResumeOptions(SelectorOptions, RangeOptions, ReasonOptions, total=False):
    from_step: Annotated[
        str | None,
        Option(
            "Also redo this step, and those that follow it.", "Also redo from the step", placeholder="A step's name"
        ),
    ]
    ignore_deps: _IgnoreDeps
    no_batch: _NoBatch
    dry_run: _DryRun
    expect_plan: _ExpectPlan


class MarkOptions(SelectorOptions, RangeOptions, ReasonOptions, total=False):
    upstream: _Upstream
    only: _Only
    skip_ok: Annotated[bool, Option("Leave out the instances that are OK and not stale.")]
    dry_run: _DryRun
    expect_plan: _ExpectPlan


class RepairOptions(SelectorOptions, ReasonOptions, total=False):
    dry_run: _DryRun
    expect_plan: _ExpectPlan


class JobActionOptions(SelectorOptions, ReasonOptions, total=False):
    pass


class ForgetOptions(JobActionOptions, total=False):
    force: Annotated[bool, Option("Even if a job is still in the jobs file.")]
    dry_run: _DryRun


class DryRunOptions(ReasonOptions, total=False):
    dry_run: _DryRun


class OptionField(NamedTuple):
    name: str  # in Python
    external_name: str  # in HTTP, and with hyphens on the command line
    kind: str  # a value of `_KINDS`
    option: Option


_KINDS: dict[object, str] = {
    bool: "flag",
    int | None: "integer",
    str | None: "text",
    TimeValue | None: "time",
    Names: "names",
    ParamValues: "assignments",
}


@cache
def list_option_fields(declaration: type) -> tuple[OptionField, ...]:
    """Return the options of `declaration`, one of this module's `TypedDict`s, in order."""
    annotations = ((name, get_args(annotation)) for name, annotation in declaration.__annotations__.items())
    return tuple(OptionField(name, option.alias or name, _KINDS[kind], option) for name, (kind, option) in annotations)


def validate_options(declaration: type, options: Mapping[str, Any]) -> None:
    """Raise `TypeError` for a keyword that `declaration` lacks, and `InputError` for an integer out of range."""
    fields = {field.name: field for field in list_option_fields(declaration)}
    for name, value in options.items():
        if name not in fields:  # if it were ignored, a misspelled `dry_run` would run the request
            raise TypeError(f"unexpected keyword argument {name!r}; the options are {', '.join(fields)}")
        minimum, maximum = fields[name].option.limits
        if fields[name].kind == "integer" and value is not None and not minimum <= value <= maximum:
            raise InputError(f"`{name}` must be from {minimum} to {maximum:,}, not {value}")


def clean_reason(reason: str | None) -> str | None:
    """Return `reason` as one printable line, or None if it is blank. Raise `InputError` if it is too long."""
    text = " ".join(str(reason or "").split())
    if len(text) > MAX_REASON_LENGTH:
        raise InputError(f"`reason` has {len(text):,} characters; shorten it to at most {MAX_REASON_LENGTH}")
    return escape_unprintable(text) or None


def parse_choices(option: str, texts: Names, choices: Sequence[str]) -> list[str]:
    """Return the comma-separated values in `texts`, or raise `InputError` for one that is not among `choices`."""
    values = [
        value.strip().lower() for text in ([texts] if isinstance(texts, str) else texts) for value in text.split(",")
    ]
    for value in values:
        if value not in choices:
            raise InputError(f"{option} takes {', '.join(choices[:-1])} and {choices[-1]}, not {value!r}")
    return values
