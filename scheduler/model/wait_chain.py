"""The recorded waits that led to the end of an execution, as data, and their text."""

from typing import Literal

from msgspec import Struct

from tidegate.scheduler.model.formatting import format_count
from tidegate.signals.time.durations import format_duration

type DelayKind = Literal[
    "late_fire",  # the scheduler noticed the fire late
    "not_due",  # the last link was due this much later than the first, of the job `name`
    "earlier_executions",  # `count` executions did not succeed; `name` is the state of the last
    "upstream",  # `name` is the job of the next link
    "max_wait",  # for the job `name`, until the limit expired
    "paused",
    "parallel",  # `count` other instances of the job were running
    "pool",  # the pool `name` was full, at `count`
    "slots",  # `count` slots were in use
    "condition",  # an awaited file or command
    "batch",  # the other members of its batch
    "unexplained",
    "retries",  # `count` attempts of the step `name` before its last, with their retry delays
    "step",  # the last attempt of `name`, its longest step
    "between_steps",
    "mark",  # until the user `name` marked it
]


class RecordedDelay(Struct, omit_defaults=True):
    kind: DelayKind
    seconds: float
    name: str | None = None
    count: int | None = None
    usual_seconds: float | None = None  # the median of a step
    holder: str | None = None  # the job and the instance that had occupied the limit the longest

    def __str__(self) -> str:
        return format_delay(self)


class ChainLink(Struct):
    """One execution, and how it spent the time from `due_at` to its end."""

    job: str
    instance: str
    state: str
    due_at: str
    started_at: str | None
    ended_at: str | None
    delays: list[RecordedDelay]


class WaitChain(Struct):
    """An execution, the upstream execution that it waited for last, and so on."""

    links: list[ChainLink]
    seconds: float  # from when the first link was due until its end, or until now
    deadline_at: str | None
    late_seconds: float | None  # None unless it ended, or is still not OK, after `deadline_at`
    is_truncated: bool  # the chain has more links upstream

    def __str__(self) -> str:
        return format_chain_headline(self)

    @property
    def longest_delay(self) -> RecordedDelay | None:
        """The longest delay that is not a wait for the next link."""
        delays = [delay for link in self.links[:-1] for delay in link.delays if delay.kind != "upstream"]
        delays += self.links[-1].delays
        return max(delays, key=lambda delay: delay.seconds, default=None)


_DELAY_MESSAGES: dict[DelayKind, str] = {
    "late_fire": "fired {time} late: no scheduler was running, or the job was paused",
    "not_due": "was not due until {time} after {name}",
    "earlier_executions": "lost {time} until it was run again, after {executions} (the last: {name})",
    "upstream": "waited {time} for {name}",
    "max_wait": "waited {time} for {name}, until its max_wait expired",
    "paused": "waited {time} while the job was paused",
    "parallel": "queued {time} behind other instances of the job (parallel: {count})",
    "pool": "queued {time} for the pool {name}, which was full ({count})",
    "slots": "queued {time} for a slot ({count} in use)",
    "condition": "waited {time} for a file or a command",
    "batch": "waited {time} for its batch",
    "unexplained": "waited {time} after its upstreams were done, for a limit or for a scheduler",
    "retries": "lost {time} to {attempts} of step {name}",
    "step": "step {name} ran for {time}",
    "between_steps": "waited {time} between steps",
    "mark": "waited {time} until {name} marked it",
}


def format_delay(delay: RecordedDelay) -> str:
    """Return a clause that describes `delay`."""
    text = _DELAY_MESSAGES[delay.kind].format(
        time=format_duration(delay.seconds),
        name=delay.name,
        count=delay.count,
        executions=format_count(delay.count or 0, "unsuccessful execution"),
        attempts=format_count(delay.count or 0, "failed attempt"),
    )
    if delay.usual_seconds is not None and abs(delay.seconds - delay.usual_seconds) > max(1, delay.usual_seconds / 5):
        text += f" (usually {format_duration(delay.usual_seconds)})"
    return f"{text}, held by {delay.holder}" if delay.holder else text


def format_chain_headline(chain: WaitChain) -> str:
    """Return a sentence that says how long the first link of `chain` took, and how late it is."""
    link, time = chain.links[0], format_duration(chain.seconds)
    text = f"ended {time} after it was due" if link.ended_at else f"has been due for {time}"
    if chain.late_seconds is not None:
        lateness = f"{format_duration(chain.late_seconds)} past its deadline"
        text += f", {lateness}" if link.state == "ok" or not link.ended_at else f", and is {lateness}"
    return f"{link.job} {link.instance} {text}"
