"""Pins the encoded names and the defaults of the JSON in a store of format 0001.

The decoder ignores unknown keys and the encoder omits defaults, so a renamed field or a changed default alters stored
records with no error. To rename an attribute, keep its key with `msgspec.field(name=...)`. A new field needs a default.
Only the imports here follow the code: the documents are what users' stores hold.

`alerts.event` has no type. test_format_0001.py compares it as it is delivered.
"""

import json

import msgspec
import pytest

from tests.fixtures.format_0001.comparison import assert_subset
from tidegate.scheduler.model.definitions import JobDefinition, NotificationTarget, StepDefinition
from tidegate.scheduler.model.incidents import AlertState
from tidegate.scheduler.model.records import RequestSpec
from tidegate.scheduler.model.step_graph import Checkpoint
from tidegate.signals.schedule.timeline import ScheduleVersion
from tidegate.signals.signal import Signal

SCHEDULE = {"cron": "0 2 * * *", "period": "day", "timezone": "Europe/Berlin"}
SIGNAL = {
    "job_id": "report",
    "instance_id": "20250305",
    "execute_id": "report-20250305-3",
    "compete_priority": "C20250305020000000000",
    "status": "FAILED",
    "boundary": 1741132800,
    "window_start": 1741046400,
}
CHECKPOINT = {"origin": "C20250305020000000000", "done": ["2a2bfc060bc0fb45efbc3dc4"]}

# In these, every field has a value other than its default in at least one place.
FULL_STEP = {
    "name": "load",
    "run": "./load.sh",
    "call": "steps:load",
    "after": ["extract"],
    "retries": 2,
    "retry_delay": 30.0,
    "retry_backoff": 1.5,
    "timeout": 3600.0,
    "kill_after": 5.0,
    "pool": "warehouse",
    "env": {"PARTITION": "{{ instance }}"},
    "cwd": "etl",
    "shell": "/bin/bash",
    "python": "python3",
    "queue": "large",
    "log_limit": 1000,
}
FULL_TARGETS = [
    {"command": "./page.sh"},
    {"command": ["./page.sh", "data"]},
    {"url": "slack://${SLACK_TOKEN}", "events": ["failed"], "select": ["owner:growth"]},
]
FULL_JOB = {
    "name": "report",
    "schedule": SCHEDULE,
    "steps": [{"name": "extract", "run": ["./extract", "--all"]}, FULL_STEP],
    "upstreams": [
        {
            "job": "ingest",
            "over": {"first": {"count": -6, "unit": "d"}, "last": {"count": -1, "unit": "h"}},
            "hours": [0, 9],
            "days": [1, -1],
            "weekdays": [0, 4],
            "need": 2,
            "cutoff": {"max_wait": 60.0, "then": "run"},
        },
        {"job": "report", "over": "previous", "cutoff": {"max_wait": 60.0, "then": "fail"}},
        {"job": "feed", "over": "latest"},
        *(
            {"job": "feed", "over": {"first": {"count": -1, "unit": unit}, "last": {"count": 0, "unit": unit}}}
            for unit in ("m", "w", "mo")
        ),
    ],
    "waits": [
        {"file": "arrived-{{ instance }}", "poll": 5.0, "cutoff": {"max_wait": 60.0, "then": "run"}},
        {"command": "./probe.sh"},
        {"command": ["./probe.sh", "feed"]},
    ],
    "start": 1735686000,
    "end": 1767222000,
    "external": True,
    "catchup": "latest",
    "grace": 60.0,
    "parallel": None,
    "step_parallelism": 2,
    "priority": -1,
    "tenant": "growth",
    "deadline": 14400.0,
    "duration": 120.0,
    "notify": FULL_TARGETS,
    "description": "The daily report",
}
FULL_SCHEDULE_VERSION = {"schedule": SCHEDULE, "first": 1741215600, "previous": 1741132800, "edited_at": 1741161600}
FULL_REQUEST_SPEC = {
    "jobs": ["ingest", "report"],
    "action": "rerun",
    "actor": "operator",
    "spans": [["report", 1741046400, 1741132800]],
    "job": "report",
    "request": 7,
    "ignore_deps": True,
    "reverse": True,
    "max_parallel": 2,
}
FULL_SIGNAL = SIGNAL | {
    "state": "failed",
    "outdated": True,
    "resume_step": "load",
    "checkpoint": json.dumps(CHECKPOINT),
}

FULL_INCIDENT = {
    "type": "incident",
    "kind": "failure",
    "subject": "report",
    "scope": "0a",
    "target": {"command": "./page.sh"},
    "sends_recovered": True,
    "updated_at": 1.0,
    "last_key": "failed report-1-1 0",
    "sent_at": 1.0,
    "sent_events": ["failed"],
    "reported": {"blocked mail": (0, 1.0)},
    "pending_key": "failed report-2-2 0",
    "pending_event": {"event": "failed"},
    "pending_counts": {"failed": 1},
    "pending_jobs": {"report": "growth"},
    "is_urgent": True,
    "boundaries": [60, 120],
    "failure_count": 2,
    "ok_boundary": 180,
    "is_recovered": True,
    "recovered_times": [1.0],
}

ACTIONS = ("rerun", "resume", "run", "mark ok", "mark failed", "cancel", "pause", "unpause", "forget")
FULL_DOCUMENTS = {
    "definitions.body": (JobDefinition, [FULL_JOB, FULL_JOB | {"catchup": "none", "parallel": 3}]),
    "deliveries.step": (StepDefinition, [FULL_STEP]),
    "alerts.target": (NotificationTarget, FULL_TARGETS),
    "alert_states.body": (
        AlertState,
        [FULL_INCIDENT, {"type": "reported", "subject": "report", "event": "blocked", "boundaries": [60]}],
    ),
    "jobs.eras": (
        ScheduleVersion,
        [FULL_SCHEDULE_VERSION]
        + [{"schedule": SCHEDULE | {"cron": None, "period": period}} for period in ("minute", "hour", "month")],
    ),
    "orders.body": (RequestSpec, [FULL_REQUEST_SPEC | {"action": action} for action in ACTIONS]),
    "signals.checkpoint": (Checkpoint, [CHECKPOINT]),
    "executions.former": (
        Signal,
        [FULL_SIGNAL, FULL_SIGNAL | {"status": "OK", "state": "ok"}, FULL_SIGNAL | {"status": "INITED"}]
        + [FULL_SIGNAL | {"state": state} for state in ("open", "cancelled", "skipped")],
    ),
}

STEP_DEFAULTS = {
    "run": None,
    "call": None,
    "after": [],
    "retries": 0,
    "retry_delay": 0.0,
    "retry_backoff": 1.0,
    "timeout": None,
    "kill_after": 10.0,
    "pool": None,
    "env": {},
    "cwd": None,
    "shell": "/bin/sh",
    "python": None,
    "queue": None,
    "log_limit": 100_000_000,
}
JOB_DEFAULTS = {
    "steps": [],
    "upstreams": [],
    "waits": [],
    "start": None,
    "end": None,
    "external": False,
    "catchup": "all",
    "grace": 600.0,
    "parallel": 1,
    "step_parallelism": 1,
    "priority": 0,
    "tenant": None,
    "deadline": None,
    "duration": None,
    "notify": [],
    "description": None,
}
RULE_DEFAULTS = {"over": None, "hours": None, "days": None, "weekdays": None, "need": None, "cutoff": None}
WAIT_DEFAULTS = {"file": None, "command": None, "poll": 30.0, "cutoff": None}
TARGET_DEFAULTS = {"command": None, "url": None, "events": [], "select": []}
REQUEST_SPEC_DEFAULTS = {
    "jobs": [],
    "spans": [],
    "job": None,
    "request": None,
    "ignore_deps": False,
    "reverse": False,
    "max_parallel": None,
}
MINIMAL_JOB = {"name": "report", "schedule": SCHEDULE}

# The type, a document with only the required fields, and the values of the omitted fields.
MINIMAL_DOCUMENTS = {
    "definitions.body": (JobDefinition, MINIMAL_JOB, JOB_DEFAULTS),
    "definitions.body.steps": (JobDefinition, MINIMAL_JOB | {"steps": [{"name": "main"}]}, {"steps": [STEP_DEFAULTS]}),
    "definitions.body.upstreams": (
        JobDefinition,
        MINIMAL_JOB | {"upstreams": [{"job": "feed"}]},
        {"upstreams": [RULE_DEFAULTS]},
    ),
    "definitions.body.waits": (JobDefinition, MINIMAL_JOB | {"waits": [{}]}, {"waits": [WAIT_DEFAULTS]}),
    "definitions.body.waits.cutoff": (
        JobDefinition,
        MINIMAL_JOB | {"waits": [{"cutoff": {"max_wait": 60.0}}]},
        {"waits": [{"cutoff": {"then": "fail"}}]},
    ),
    "definitions.body.notify": (JobDefinition, MINIMAL_JOB | {"notify": [{}]}, {"notify": [TARGET_DEFAULTS]}),
    "deliveries.step": (StepDefinition, {"name": "main"}, STEP_DEFAULTS),
    "alerts.target": (NotificationTarget, {}, TARGET_DEFAULTS),
    "jobs.eras": (ScheduleVersion, {"schedule": SCHEDULE}, {"first": None, "previous": None, "edited_at": None}),
    "orders.body": (RequestSpec, {"action": "pause", "actor": "operator"}, REQUEST_SPEC_DEFAULTS),
    "executions.former": (
        Signal,
        SIGNAL,
        {"state": "open", "outdated": False, "resume_step": None, "checkpoint": None},
    ),
}


def encode_with_defaults(value):
    """Return `value` as JSON values under their encoded names, including the fields that the encoder would omit."""
    if isinstance(value, msgspec.Struct):
        fields = msgspec.structs.fields(value)
        encoded = {field.encode_name: encode_with_defaults(getattr(value, field.name)) for field in fields}
        if tag := value.__struct_config__.tag:
            encoded[value.__struct_config__.tag_field] = tag
        return list(encoded.values()) if value.__struct_config__.array_like else encoded
    if isinstance(value, list | tuple):
        return [encode_with_defaults(item) for item in value]
    return msgspec.to_builtins(value)


def decode_document(document, stored_type):
    return encode_with_defaults(msgspec.json.decode(json.dumps(document), type=stored_type))


@pytest.mark.parametrize("column", FULL_DOCUMENTS)
def test_every_stored_field_is_decoded(column):
    stored_type, documents = FULL_DOCUMENTS[column]

    for document in documents:
        assert_subset(document, decode_document(document, stored_type))


@pytest.mark.parametrize("column", MINIMAL_DOCUMENTS)
def test_omitted_fields_keep_their_defaults(column):
    stored_type, document, expected_defaults = MINIMAL_DOCUMENTS[column]

    assert_subset(expected_defaults, decode_document(document, stored_type))
