"""The specification of an attempt that an executor receives, and the result that it returns."""

from typing import Literal

from msgspec import Struct

from tidegate.scheduler.model.definitions import StepDefinition
from tidegate.scheduler.model.outputs import Outputs

ResultStatus = Literal["ok", "failed", "timeout", "stopped", "lost"]


class AttemptSpec(Struct, gc=False):
    """The parameters that an executor needs to start one attempt."""

    key: str  # unique within the store, and the same after a restart
    step: StepDefinition  # the same object for every attempt of a definition
    env: dict[str, str]  # the TG_ values and the rendered `env`, whose references are not yet expanded
    log: str  # relative to the log directory; the file and its parent are created on the first output
    location: str = ""  # see `Attempt.location`; the router assigns it


class ExecutorChanges(Struct):
    """What the executors need to have committed together with an iteration's records."""

    logs: list[tuple[str, bytes]] = []  # the path and the whole content of each small log
    added_specs: list[AttemptSpec] = []  # attempts that another process will claim
    removed_keys: list[str] = []  # of such attempts, whose results are in the same commit


class AttemptResult(Struct, gc=False):
    """The result of an attempt, all of whose processes have exited."""

    key: str
    ending: ResultStatus
    ended_at: float
    exit_code: int | None = None
    message: str | None = None  # a one-line cause, unless the attempt succeeded
    outputs: Outputs = {}  # only of an attempt that succeeded
