import pytest
from sqlalchemy import Engine, event

from tidegate.scheduler.queries import range_prefetch

JOB_COUNT = 30
DAYS = {"start": "2025-03-04", "end": "2025-03-06"}


@pytest.fixture
def api(project):
    """A matrix whose first job has a longer history than the others, and whose second has a re-run."""
    matrix = {"value": [f"{index:02}" for index in range(JOB_COUNT)]}
    project.write({"job": {"period": "day", "matrix": matrix, "run": 'echo "from $TG_JOB $TG_INSTANCE"'}})
    with project.open_api() as api:
        api.mark("ok", "job", "20250304")
        api.rerun("job", "20250305")
        api.rerun("job.00", start="2025-03-02", end="2025-03-07")
        api.rerun("job.01", "20250305")
        yield api


def count_statements(function):
    statements = []

    def record_statement(connection, cursor, statement, *rest):
        statements.append(statement)

    event.listen(Engine, "before_cursor_execute", record_statement)
    try:
        function()
    finally:
        event.remove(Engine, "before_cursor_execute", record_statement)
    return len(statements)


def test_queries_over_many_jobs_share_statements_and_equal_those_of_each_job(api, monkeypatch):
    queries = [
        lambda selector: api.status(selector, **DAYS),
        lambda selector: api.history(selector, executions=True, **DAYS),
        lambda selector: api.search_logs(selector, "from", **DAYS).matches,
    ]
    for query in queries:
        assert count_statements(lambda: query("job")) < JOB_COUNT  # noqa: B023
        expected = [row for index in range(JOB_COUNT) for row in query(f"job.{index:02}")]
        assert len(expected) > JOB_COUNT and query("job") == expected
        with monkeypatch.context() as patch:
            patch.setattr(range_prefetch, "_MAX_CHUNK_INSTANCES", 7)
            assert query("job") == expected
    assert count_statements(lambda: api.why("job", "20250305")) < JOB_COUNT


def test_explanations_share_statements_over_stale_failed_and_upstream_jobs(project):
    matrix = {"value": list(range(2 * JOB_COUNT))}
    daily = {"period": "day", "run": "true"}
    job = daily | {"matrix": matrix, "depends_on": ["source"]}
    project.write({"source": daily, "job": job, "report": daily | {"depends_on": ["job"]}})
    with project.open_api() as api:
        api.mark("ok", "*", "20250305")
        api.rerun("source", "20250305")
        assert len(api.why("job", "20250305").causes) == 2 * JOB_COUNT
        assert count_statements(lambda: api.why("job", "20250305")) < 2 * JOB_COUNT
        assert count_statements(lambda: api.repair(dry_run=True)) < 2 * JOB_COUNT
        api.rerun("report", "20250305")
        assert count_statements(lambda: api.summarize_history("report")) < 2 * JOB_COUNT
        api.mark("failed", "job", "20250305")
        assert count_statements(lambda: api.why("job", "20250305")) < 2 * JOB_COUNT
