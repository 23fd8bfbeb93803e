import json
import random
from pathlib import Path

import pytest

from tidegate.scheduler.cli.policy_protocol import serve_lines

CASES = json.loads((Path(__file__).parents[1] / "cases" / "policy.json").read_text())


def collect_replies(lines):
    written = []
    serve_lines(lines, written.append)
    assert all(text.endswith("\n") and text.count("\n") == 1 for text in written)
    return [json.loads(text) for text in written]


@pytest.mark.parametrize("case", CASES, ids=[case["about"] for case in CASES])
def test_worked_case(case):
    replies = collect_replies(json.dumps(message) for message in case["input"])
    for reply, expected in zip(replies, case["output"], strict=True):
        if "reason" not in expected["body"]:
            reply["body"].pop("reason", None)
        assert reply == expected


def format_message(type, **fields):
    return json.dumps({"src": "c1", "dest": "n1", "body": {"type": type, "msg_id": 7, **fields}})


def collect_reply_bodies(*lines):
    return [reply["body"] for reply in collect_replies(lines)]


def test_a_reply_goes_back_to_its_sender():
    assert collect_replies(["\n", format_message("init", node_id="n1", node_ids=["n1"])]) == [
        {"src": "n1", "dest": "c1", "body": {"type": "init_ok", "in_reply_to": 7}}
    ]


@pytest.mark.parametrize(
    "bad",
    [
        format_message("nonsense"),
        format_message("schedule"),
        format_message("schedule", current_time="soon"),
        format_message("schedule", current_time=10**400),
        format_message("submit_job", job={"id": "a"}),
        format_message("submit_job", job={"id": ["b"]}),
        format_message("submit_job", job={"id": "b", "priority": True}),
        format_message("submit_job", job={"id": "b", "quantum_ms": 0}),
        format_message("set_shares", capacity=-1),
        format_message("set_shares", capacity=4, shares={"t": "half"}),
        format_message("start_job", job_id="b"),
        format_message("job_finished", job_id="b"),
        format_message("job_io_blocked", job_id="a", runtime_ms=-1),
    ],
)
def test_a_wrong_message_gets_an_error_and_changes_nothing(bad):
    schedule = format_message("schedule", current_time=0)
    error, first, second = collect_reply_bodies(format_message("submit_job", job={"id": "a"}), bad, schedule, schedule)
    assert (error["type"], error["in_reply_to"]) == ("error", 7)
    assert error["text"]
    assert (first["job_id"], second["type"]) == ("a", "idle")


@pytest.mark.parametrize(
    "bad",
    [
        pytest.param("[" * 200_000, id="deep"),
        pytest.param('{"body": {"type": "init", "x": ' + "[" * 200_000 + "]" * 200_000 + "}}", id="deep field"),
        format_message("schedule", current_time=float("nan")),
        "{",
        "null",
        "{}",
        '{"body": 3}',
        b'{"src": "\xff"}',
        '{"src": "\ud800"}',
    ],
    ids=ascii,
)
def test_an_unreadable_line_gets_an_error_and_the_node_continues(bad):
    assert [body["type"] for body in collect_reply_bodies(bad, format_message("init"))] == ["error", "init_ok"]


def test_a_job_is_measured_against_its_own_quantum():
    submit = format_message("submit_job", job={"id": "a", "quantum_ms": 100})
    yields = [format_message("job_io_blocked", job_id="a", runtime_ms=runtime) for runtime in (25, 26, 500)]
    assert [body["type"] for body in collect_reply_bodies(submit, *yields)] == [
        "job_promoted",
        "job_blocked",
        "job_blocked",
    ]


def test_fuzzed_messages_never_stop_the_node():
    rng = random.Random(0)
    messages = [json.dumps(message).encode() for case in CASES for message in case["input"]]
    fragments = [b"", b"-", b"1e308", b"9" * 30, b"null", b"[]", b'"', b"\xff", b"\\u0000", b".5", b"0"]

    def generate_fuzzed_messages():
        for _ in range(10_000):
            text = rng.choice(messages)
            offset = rng.randrange(len(text))
            yield rng.choice([text, text[:offset] + rng.choice(fragments) + text[offset + rng.randrange(3) :]])
            yield format_message("job_finished", job_id=rng.choice(["a1", "hog", "job", "old1", "low", "io_job"]))
        yield format_message("init")

    types = [reply["body"]["type"] for reply in collect_replies(generate_fuzzed_messages())]
    assert types[-1] == "init_ok"
    assert set(types) == {"init_ok", "error", "idle", "scheduled", "job_preempted", "job_promoted", "job_blocked"}
