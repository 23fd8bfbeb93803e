"""Batches that are not split: `batch_split: false`, and steps that report which members failed."""

import pytest

DAYS = ("--from", "20260301", "--to", "20260304")
REPORT_FAILURE = """
echo "$TG_WINDOW_START $TG_WINDOW_END" >> ledger
if [ ! -e fixed ] && grep -q 20260302 "$TG_INSTANCES_FILE"; then
  echo "20260302:failure_reason=bad row" >> "$TG_OUTPUT"
fi
"""


def write_job(project, **keys):
    project.write({"job": {"period": "day", "batch": True, "run": REPORT_FAILURE} | keys})


def test_a_failed_batch_is_not_split_with_batch_split_false(project):
    write_job(project, run="echo run >> ledger; false", batch_split=False)
    project.run("rerun", "job", *DAYS, code=1)
    assert list(project.get_states("job").values()) == ["failed"] * 4
    assert project.read_start_log() == ["run"]


@pytest.mark.both_stores
def test_only_the_reported_member_fails_and_resume_repeats_it(project):
    write_job(project)
    project.run("rerun", "job", *DAYS, code=1)
    assert list(project.get_states("job").values()) == ["ok", "failed", "ok", "ok"]
    assert "step main: bad row" in project.run("why", "job", "20260302", code=None).output
    project.run("resume", "job", *DAYS, code=1)  # alone in its batch, it fails again
    project.create_file("fixed")
    project.run("resume", "job", *DAYS)
    assert list(project.get_states("job").values()) == ["ok"] * 4
    assert project.read_start_log()[1:] == ["2026-03-01T00:00:00+00:00 2026-03-02T00:00:00+00:00"] * 2


def test_a_reported_failure_uses_the_retries(project):
    write_job(project, run=REPORT_FAILURE + "touch fixed", retries=1)
    project.run("rerun", "job", *DAYS)
    assert len(project.read_start_log()) == 2


def test_members_that_need_a_failed_member_fail(project):
    write_job(project, depends_on=[{"job": "job", "over": "previous"}])
    project.run("rerun", "job", *DAYS, code=1)
    assert list(project.get_states("job").values()) == ["ok", "failed", "failed", "failed"]
