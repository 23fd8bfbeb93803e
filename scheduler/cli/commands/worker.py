"""The `worker` command, which runs steps for a remote scheduler."""

import click

from tidegate.scheduler.cli.options import declare_command, is_json_output, open_queries
from tidegate.signals.errors import InputError
lazy from tidegate.scheduler.cli.logging_setup import log_to_stderr, stop_on_signals
lazy from tidegate.scheduler.loader.scalar_parsers import NAME
lazy from tidegate.scheduler.loader.settings_builder import get_default_slots
lazy from tidegate.scheduler.store import DEFAULT_QUEUE
lazy from tidegate.signals.time.durations import parse_duration

_MIN_LEASE_SECONDS = 2


@declare_command("worker", "worker", "worker --queue default --queue gpu --concurrency 2")
@click.option(
    "-Q",
    "--queue",
    "--queues",
    "queues",
    multiple=True,
    metavar="NAME",
    help="A queue to serve; repeat it, or separate names with commas. Default: `default`, for steps that name none.",
)
@click.option(
    "--concurrency",
    type=click.IntRange(1, 10_000),
    metavar="N",
    help="How many attempts run at once. Default: the CPU count, at least 4.",
)
@click.option(
    "--lease",
    default="30s",
    metavar="DURATION",
    help="How long the worker may be silent before its attempts count as lost. Default: 30s.",
)
def worker(queues: tuple[str, ...], concurrency: int | None, lease: str) -> None:
    """Run steps as a Celery worker, in the jobs file's directory.

    SIGTERM or Ctrl-C lets running steps finish; a second one ends them.
    """
    # These modules require the `celery` extra.
    from tidegate.scheduler.executors.celery.worker_session import WorkerOptions
    from tidegate.scheduler.runtime.worker import Worker

    queue_names = list(
        dict.fromkeys(NAME.parse(name.strip()) for queue_list in queues for name in queue_list.split(","))
    )
    lease_seconds = parse_duration(lease)
    if lease_seconds < _MIN_LEASE_SECONDS:
        raise InputError(f"--lease must be at least {_MIN_LEASE_SECONDS}s, or a busy moment would end running steps")
    worker_options = WorkerOptions(queue_names or [DEFAULT_QUEUE], concurrency or get_default_slots(), lease_seconds)
    celery_worker = Worker(open_queries(warn=False).project, worker_options)
    log_to_stderr(as_json=is_json_output())
    stop_on_signals(celery_worker.stop)
    celery_worker.run()


COMMANDS = [worker]
