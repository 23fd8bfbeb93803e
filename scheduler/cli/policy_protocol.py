"""`tidegate policy`: the dispatch policy, with one JSON message per line."""

import json
import math
from collections.abc import Callable, Iterable
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from tidegate.scheduler.dispatch.dispatcher import Dispatcher
from tidegate.scheduler.dispatch.queue_entry import QueueEntry
from tidegate.signals.errors import InputError

# Bounded so that no arithmetic on them overflows.
Seconds = Annotated[float, Meta(ge=-1e18, le=1e18)]
Integer = Annotated[int, Meta(ge=-(10**18), le=10**18)]
Milliseconds = Annotated[float, Meta(ge=0, le=1e18)]
JobId = str | Integer
Reply = dict[str, Any]


class Submission(Struct):
    id: JobId
    priority: Integer = 0
    submit_time: Seconds = 0
    quantum_ms: Annotated[float, Meta(gt=0, le=1e18)] = 16
    tenant: str | None = None


class Init(Struct, tag="init"):
    pass


class SetShares(Struct, tag="set_shares"):
    capacity: Annotated[int, Meta(ge=0, le=10**18)] | None = None
    shares: dict[str, Annotated[float, Meta(ge=0, le=1)]] = {}


class SubmitJob(Struct, tag="submit_job"):
    job: Submission


class Schedule(Struct, tag="schedule"):
    current_time: Seconds


class StartJob(Struct, tag="start_job"):
    job_id: JobId


class JobFinished(Struct, tag="job_finished"):
    job_id: JobId


class QuantumExceeded(Struct, tag="job_quantum_exceeded"):
    job_id: JobId
    runtime_ms: Milliseconds = 0


class IoBlocked(Struct, tag="job_io_blocked"):
    job_id: JobId
    runtime_ms: Milliseconds


Message = Init | SetShares | SubmitJob | Schedule | StartJob | JobFinished | QuantumExceeded | IoBlocked


class Envelope(Struct):
    src: str | Integer = "client"
    dest: str | Integer = "scheduler"
    body: msgspec.Raw = msgspec.Raw(b"null")


class Header(Struct):
    msg_id: str | int | float | None = None


# Each job has its own quantum, so the policy is given run times as fractions of it.
QUANTUM = 1.0


class PolicyProtocolHandler:
    """Applies protocol messages to a dispatcher. Each submitted job has one scheduled run."""

    def __init__(self) -> None:
        self._dispatcher = Dispatcher()
        self._dispatcher.configure_limits(None, {}, {}, keep_one_free=False, quantum=QUANTUM)
        self._entries: dict[JobId, QueueEntry] = {}
        self._now = 0.0  # the latest time that a message has given

    def handle_message(self, message: Message) -> Reply | None:
        """Apply `message`, and return the reply's body, or None if it has no reply."""
        match message:
            case SubmitJob():
                self._submit_job(message.job)
            case Schedule():
                self._now = message.current_time
                entry = self._dispatcher.dequeue_next_entry(self._now)
                if entry is None:
                    return {"type": "idle"}
                return {"type": "scheduled", "job_id": entry.owner.id, "reason": entry.reason}
            case StartJob():
                self._get_running_entry(message.job_id)
            case JobFinished():
                self._finish_job(message.job_id)
            case QuantumExceeded():
                self._requeue_entry(self._get_running_entry(message.job_id), math.inf)
                return {"type": "job_preempted", "job_id": message.job_id, "action": "demote_to_lower_queue"}
            case IoBlocked():
                entry = self._get_running_entry(message.job_id)
                runtime = min(message.runtime_ms / entry.owner.quantum_ms, QUANTUM)
                self._requeue_entry(entry, runtime)
                if self._dispatcher.is_quick(runtime):
                    return {"type": "job_promoted", "job_id": message.job_id, "action": "promote_to_higher_queue"}
                return {"type": "job_blocked", "job_id": message.job_id, "action": "keep_queue"}
            case SetShares():
                self._dispatcher.configure_limits(
                    message.capacity, {}, message.shares, keep_one_free=False, quantum=QUANTUM
                )
            case Init():
                return {"type": "init_ok"}
        return None

    def _submit_job(self, job: Submission) -> None:
        if job.id in self._entries:
            raise InputError(f"job {job.id!r} is already submitted; send job_finished first, or use another id")
        entry = self._entries[job.id] = QueueEntry(job, repr(job.id), "schedule", 0, 0, job.priority)
        self._now = max(self._now, job.submit_time)
        self._dispatcher.configure_job(entry.job, None, job.tenant)
        self._dispatcher.enqueue_entry(entry, None, job.submit_time)

    def _get_running_entry(self, job_id: JobId) -> QueueEntry:
        """Return the job's queue entry, with a slot reserved: a client may start a job without `schedule`."""
        entry = self._entries.get(job_id)
        if entry is None:
            raise InputError(f"unknown job {job_id!r}; send submit_job first")
        if not entry.slots_held:
            self._dispatcher.withdraw_entry(entry)
            self._dispatcher.reserve_slot(entry, None)
        return entry

    def _requeue_entry(self, entry: QueueEntry, runtime: float) -> None:
        self._dispatcher.release_slot(entry, None, runtime)
        self._dispatcher.enqueue_entry(entry, None, self._now)

    def _finish_job(self, job_id: JobId) -> None:
        entry = self._get_running_entry(job_id)
        self._dispatcher.release_slot(entry, None, QUANTUM)
        self._dispatcher.finish_entry(entry)
        self._dispatcher.forget_job(entry.job)
        del self._entries[job_id]


def serve_lines(lines: Iterable[str | bytes], write: Callable[[str], None]) -> None:
    """Reply to each line as it is read. `write` receives one complete reply, with its newline, per call."""
    handler = PolicyProtocolHandler()
    envelopes, headers = msgspec.json.Decoder(Envelope), msgspec.json.Decoder(Header)
    messages = msgspec.json.Decoder(Message)
    for line in lines:
        if not line.strip():
            continue
        envelope, msg_id = Envelope(), None
        try:
            envelope = envelopes.decode(line)
            msg_id = headers.decode(envelope.body).msg_id
            reply = handler.handle_message(messages.decode(envelope.body))
        except InputError as error:
            reply = {"type": "error", "text": str(error)}
        except (msgspec.DecodeError, UnicodeError, RecursionError) as error:
            reply = {"type": "error", "text": f"not a valid message: {error}"}
        if reply is not None:
            body = {"type": reply["type"], "in_reply_to": msg_id, **reply}
            write(json.dumps({"src": envelope.dest, "dest": envelope.src, "body": body}) + "\n")
