"""When a re-run counts as a change, and which instances a repair then runs."""

import pytest

from tests.engine.events.edits import Edit
from tests.engine.events.requests import CancelRange, Submit
from tests.engine.events.runtime import EndProcess, Restart
from tests.engine.job_factories import START, build_job, rename_job
from tidegate.dependency.rule import DependencyRule
from tidegate.dependency.rule_syntax import parse_over
from tidegate.scheduler.engine.digests import combine_digests
from tidegate.scheduler.model.definitions import ExternalCondition, StepDefinition
from tidegate.scheduler.project.selection import Selection

HOUR = Selection("2026103121")
TWO_STEPS = (StepDefinition("first", run="first"), StepDefinition("second", run="second", after=("first",)))


def end_process(harness, job, digest="same", ending="ok"):
    (key,) = [key for key in harness.processes if key.startswith(f"{job}-")]
    harness.apply_events(EndProcess(key, ending, {} if digest is None else {"digest": digest}))


def rerun_job(harness, job, *digests, ending="ok"):
    harness.apply_events(Submit("rerun", job, HOUR))
    for digest in digests or ["same"]:
        end_process(harness, job, digest, ending)


def list_stale_jobs(harness):
    return sorted(harness.open_snapshot().stale)


def read_last_counts(harness):
    harness.invariants.cursor.execute("SELECT ok, unchanged, lost, state FROM requests ORDER BY id DESC")
    return harness.invariants.cursor.fetchall()[0]


@pytest.fixture
def build_history(create_harness):
    """Return a factory of a harness in which each job, by default of the chain a, b, c, has run with one digest."""

    def run_jobs(*jobs):
        jobs = jobs or (build_job("a"), build_job("b", "a"), build_job("c", "b"))
        harness = create_harness(*jobs, slots=4)
        harness.condition_success_rate = 1.0
        harness.run_iteration()
        for job in jobs:
            harness.apply_events(Submit("rerun", job.name, HOUR))
            harness.run_iteration()
            for _ in job.steps:
                end_process(harness, job.name)
        return harness

    return run_jobs


@pytest.mark.parametrize(("digest", "expected"), [("same", []), ("new", ["b", "c"]), (None, ["b", "c"])])
def test_only_the_previous_digest_makes_nothing_stale(build_history, digest, expected):
    harness = build_history()
    harness.apply_events(Submit("rerun", "a", HOUR), Restart())
    end_process(harness, "a", digest)
    assert list_stale_jobs(harness) == expected


INTERRUPTIONS = {
    "failure": lambda harness: rerun_job(harness, "a", ending="failed"),
    "mark ok": lambda harness: (harness.apply_events(Submit("mark ok", "a", HOUR)), rerun_job(harness, "b")),
    "mark failed": lambda harness: harness.apply_events(Submit("mark failed", "a", HOUR)),
    "cancel": lambda harness: (
        harness.apply_events(Submit("rerun", "a", HOUR), CancelRange("a", HOUR)),
        end_process(harness, "a"),
    ),
}


@pytest.mark.parametrize("interruption", INTERRUPTIONS)
def test_the_same_digest_is_a_change_after(build_history, interruption):
    harness = build_history()
    INTERRUPTIONS[interruption](harness)
    rerun_job(harness, "a")
    assert list_stale_jobs(harness) == ["b", "c"]


def test_the_same_digest_is_a_change_after_a_superseded_run(build_history):
    harness = build_history()
    harness.apply_events(Submit("rerun", "a", HOUR), Submit("rerun", "a", HOUR))
    end_process(harness, "a", ending="stopped")
    end_process(harness, "a")
    assert list_stale_jobs(harness) == ["b", "c"]


def test_a_rerun_that_is_cancelled_before_its_start_keeps_the_digest(build_history):
    harness = build_history()
    harness.apply_events(Submit("rerun", "a", HOUR), Submit("rerun", "b", HOUR), CancelRange("b", HOUR))
    end_process(harness, "a")
    rerun_job(harness, "b")
    assert list_stale_jobs(harness) == []


@pytest.mark.parametrize(
    ("digests", "expected"), [(("same", "same"), []), (("new", "same"), ["b"]), (("same", None), ["b"])]
)
def test_the_digests_of_all_steps_count(build_history, digests, expected):
    harness = build_history(build_job("a", steps=TWO_STEPS), build_job("b", "a"))
    harness.apply_events(Submit("rerun", "a", HOUR))
    end_process(harness, "a", digests[0])
    harness.apply_events(Restart())
    end_process(harness, "a", digests[1])
    assert list_stale_jobs(harness) == expected


def test_a_resume_includes_the_digests_of_the_steps_that_it_skips(build_history):
    harness = build_history(build_job("a", steps=TWO_STEPS), build_job("b", "a"))
    rerun_job(harness, "a", "new")
    end_process(harness, "a", ending="failed")
    harness.apply_events(Submit("resume", "a", HOUR))
    end_process(harness, "a")
    rerun_job(harness, "b")
    rerun_job(harness, "a", "new", "same")
    assert list_stale_jobs(harness) == []


@pytest.mark.parametrize("start_order", ["ab", "ba"])
@pytest.mark.parametrize("end_order", ["ab", "ba"])
def test_only_the_dependant_that_overlaps_a_rewrite_becomes_stale(build_history, start_order, end_order):
    jobs = {
        "a": build_job("a"),
        "other": build_job("other"),
        "b": build_job("b", "a", "other"),
        "c": build_job("c", "a"),
    }
    harness = build_history(*jobs.values())
    harness.apply_events(*(Submit("rerun", job, HOUR, ignore_deps=True) for job in start_order), Restart())
    for job in end_order:
        end_process(harness, job)
    assert list_stale_jobs(harness) == ["b"]

    harness.apply_events(Edit(jobs | {"b": build_job("b", "a")}))
    assert list_stale_jobs(harness) == ["b"]
    harness.apply_events(Edit(jobs | {"b": build_job("b", "other")}))
    assert list_stale_jobs(harness) == []


def test_a_missing_upstream_does_not_make_the_same_digest_of_another_a_change(build_history):
    rule = DependencyRule("a", need=1)
    harness = build_history(build_job("a"))
    harness.apply_events(Edit({"a": build_job("a"), "b": build_job("b", rule, cron="0 */3 * * *")}))
    rerun_job(harness, "b")
    rerun_job(harness, "a")
    assert list_stale_jobs(harness) == []


@pytest.mark.parametrize(("digest", "expected"), [("same", (1, 1, 0, "done")), ("new", (2, 0, 0, "done"))])
def test_repair_stops_where_the_result_is_unchanged(build_history, digest, expected):
    harness = build_history()
    signal = harness.invariants.signals["c", START - 3600]
    rerun_job(harness, "a", "new")
    harness.apply_events(Submit("repair", "a"), Restart())
    end_process(harness, "b", digest)
    assert bool(harness.processes) == (digest == "new")
    harness.run_events([])
    assert (read_last_counts(harness), list_stale_jobs(harness)) == (expected, [])
    assert (harness.invariants.signals["c", START - 3600] == signal) == (digest == "same")


def test_repair_clears_an_instance_whose_file_is_gone(build_history):
    harness = build_history(
        build_job("a"), build_job("b", "a"), build_job("c", "b", waits=(ExternalCondition(file="gone"),))
    )
    harness.condition_success_rate = 0.0
    rerun_job(harness, "a", "new")
    harness.apply_events(Submit("repair", "a"))
    end_process(harness, "b")
    assert read_last_counts(harness) == (1, 1, 0, "done")


def test_repair_does_not_supersede_a_rerun_that_was_submitted_first(build_history):
    harness = build_history()
    rerun_job(harness, "a", "new")
    Submit("rerun", "c", HOUR).apply(harness)
    harness.apply_events(Submit("repair", "a"))
    end_process(harness, "b")
    assert [start.attempt.job_id for start in harness.processes.values()] == ["c"]
    assert read_last_counts(harness) == (1, 0, 1, "done")


@pytest.mark.parametrize(("has_digests", "expected_sizes"), [(True, [2]), (False, [5])])
def test_repair_batches_only_the_instances_that_must_run(create_harness, has_digests, expected_sizes):
    """Without digests, every instance after a changed one of a self-dependent job is known to need a run."""
    previous = DependencyRule("total", parse_over("previous"))
    harness = create_harness(build_job("a", batch="all"), build_job("total", "a", previous, batch="all"))

    def finish_runs():
        sizes = []
        while harness.processes:
            key, start = next(iter(harness.processes.items()))
            is_known = has_digests and start.attempt.job_id == "total"
            outputs = {f"{member.id}:digest": "same" for member in start.members if is_known}
            sizes.append(len(start.members))
            harness.apply_events(EndProcess(key, "ok", outputs))
        return sizes

    for job, first, last in [("a", 16, 21), ("total", 16, 21), ("a", 17, 18)]:
        harness.apply_events(Submit("rerun", job, Selection(None, f"20261031{first}", f"20261031{last}")))
        finish_runs()
    harness.apply_events(Submit("repair", "total"))
    assert finish_runs() == expected_sizes
    assert read_last_counts(harness) == (sum(expected_sizes), 5 - sum(expected_sizes), 0, "done")


def test_a_digest_survives_a_rename(build_history):
    harness = build_history()
    harness.apply_events(Edit(rename_job(harness.definitions.jobs, "a", "feed")))
    harness.run_iteration()
    rerun_job(harness, "feed")
    assert list_stale_jobs(harness) == []


@pytest.mark.parametrize(
    ("outputs", "is_batch", "is_known"),
    [
        ({"a": {"1:digest": "x"}, "b": {"row_count": "3"}}, True, True),
        ({"a": {"1:digest": "x"}}, False, True),
        ({"a": {"2:digest": "x"}}, True, False),
        ({"a": {"1:digest": "x"}, "b": {"digest": "y"}}, True, False),
        ({"a": {"digest": "x"}, "b": {"digest": " "}}, False, False),
    ],
)
def test_an_empty_digest_or_that_of_a_whole_batch_is_unknown(outputs, is_batch, is_known):
    expected = combine_digests({"a": {"digest": "x"}}, "1", False) if is_known else None
    assert combine_digests(outputs, "1", is_batch) == expected
