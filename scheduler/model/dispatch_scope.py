"""The executions that a foreground command may start."""

from msgspec import Struct


class DispatchScope(Struct):
    """A command creates this for its request, and the engine updates it in every iteration."""

    request_id: int
    priority: str | None = None  # the request's `compete_priority`, once it is accepted
    released: dict[str, dict[int, int]] = {}  # execution numbers, by job name and boundary
    has_deferred_request: bool = False  # an execution of another request was left queued in this leadership term
    is_idle: bool = False  # as of the last iteration
    # While it is idle, the started runs of other requests that may hold a `parallel` limit for which it waits:
    # the job, the boundary and the number of each execution, and the index of its next step.
    blocking_steps: frozenset[tuple[str, int, int, int]] = frozenset()
