"""The command that moves a project from SQLite to PostgreSQL."""

import click

from tidegate.scheduler.cli.options import declare_command, open_queries
from tidegate.scheduler.cli.output import print_result
from tidegate.scheduler.model.formatting import format_count
lazy from tidegate.scheduler.operations.store_migration import migrate_to_postgres


@declare_command("migrate-store", "migrate-store --to postgresql://tidegate@db.example.com/tidegate")
@click.option("--to", "target_url", required=True, metavar="URL", help="An empty PostgreSQL database.")
def migrate_store(target_url: str) -> None:
    """Move the whole SQLite store to PostgreSQL.

    Stop the scheduler first. Running steps continue, and the next scheduler on this machine adopts them.
    """
    migration = migrate_to_postgres(open_queries().project, target_url)
    print_result(
        migration,
        lambda: [
            f"moved {format_count(sum(migration.rows.values()), 'row')} to {migration.target}",
            f"{click.format_filename(migration.source)} is unchanged, and will be refused from now on",
            "next: set `database` in the jobs file, or $TIDEGATE_DATABASE, to the URL, and run `tidegate serve`",
        ],
    )


COMMANDS = [migrate_store]
