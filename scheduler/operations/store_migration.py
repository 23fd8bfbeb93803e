"""`migrate-store`: copies a project's store from SQLite to PostgreSQL."""

from tidegate.scheduler.project.project import Project
from tidegate.scheduler.store import MigrationResult, StoreLocator


def migrate_to_postgres(project: Project, url: str) -> MigrationResult:
    """Copy the store to `url` atomically, and return the row counts. The SQLite file is unchanged, but then refused."""
    project.build_pairing().validate_jobs_file(project.state.read_identity())
    # If the project names PostgreSQL already, the source is the default file, which it used before.
    return StoreLocator(project.get_settings().database, project.directory, project.state_dir).migrate_to_postgres(url)
