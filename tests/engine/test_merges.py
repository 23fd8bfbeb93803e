"""`renamed_from` added afterwards, while both names have unfinished work."""

from tests.engine.events.edits import DeclareRename, RenameJob
from tests.engine.events.requests import Submit
from tests.engine.events.runtime import Restart
from tests.engine.job_factories import build_job
from tidegate.scheduler.project.selection import Selection

TWO_HOURS = Selection(None, "2026103120", "2026103121")


def test_merge_is_postponed_until_the_superseded_attempt_has_stopped(create_harness):
    harness = create_harness(build_job("old"))
    events = [
        Submit("rerun", "old", TWO_HOURS),
        RenameJob("old", "new", declared=False),
        Submit("rerun", "new", TWO_HOURS),
        DeclareRename("old", "new"),
        Restart(),
    ]
    harness.apply_events(*events)
    assert harness.stop_requested == {"old-2026103120-1.1"}
    assert "old" in harness.engine.jobs

    harness.run_events([])
    assert [(row["execute_id"], row["state"]) for row in harness.invariants.signals.values()] == [
        ("new-2026103120-2", "ok"),
        ("new-2026103121-2", "ok"),
    ]
    assert (harness.reader.read_request(1).state, harness.reader.read_request(1).ok) == ("done", 0)
