"""Detects the changes to the store that invalidate a cached forecast."""

from tidegate.scheduler.project.project import Project


def read_store_state(project: Project) -> object:
    """Return a value that changes with every request, such as a pause or a re-run, and with the failures."""
    with project.get_store().open_read_transaction() as session:
        return session.summaries.list_latest_request_ids(1, 0), session.history.count_failed_signals()
