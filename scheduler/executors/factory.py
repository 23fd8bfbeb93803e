"""Builds the router from a project's settings."""

from collections.abc import Callable
from pathlib import Path

from tidegate.scheduler.executors.celery.executor import CeleryExecutor
from tidegate.scheduler.executors.detached import DetachedExecutor
from tidegate.scheduler.executors.kubernetes.executor import KubernetesExecutor
from tidegate.scheduler.executors.local.executor import LocalExecutor
from tidegate.scheduler.executors.protocol import RemoteExecutor
from tidegate.scheduler.executors.router import ExecutorRouter
from tidegate.scheduler.model.definitions import Settings
from tidegate.scheduler.store import Leadership, Store


def check_broker(settings: Settings) -> None:
    """Raise `InputError` if the broker can never work, before a command or a service waits for it."""
    if settings.broker:
        from tidegate.scheduler.executors.celery.celery_app import Broker  # it needs an extra

        Broker(settings.broker).check_servers()


def open_router(
    store: Store,
    leadership: Leadership,
    settings: Settings,
    jobs_file: Path,
    state_directory: Path,
    location: str,
    get_current_settings: Callable[[], Settings] | None = None,
) -> ExecutorRouter:
    """Return the router for one term of `leadership`. `location` identifies `state_directory` in the store.

    `get_current_settings` returns the settings after any reloads. Only the `kubernetes` key follows them.
    """
    remotes: list[RemoteExecutor] = [
        CeleryExecutor(store, leadership, settings.broker, state_directory),
        DetachedExecutor(store, leadership, state_directory, location),
    ]
    local = LocalExecutor(jobs_file.parent, state_directory, settings.slots, jobs_file=jobs_file)
    try:
        leadership.confirm_held()  # so any later leader takes the runners directory after this one, not before
        kubernetes = KubernetesExecutor(
            store, leadership, get_current_settings or (lambda: settings), jobs_file.parent, state_directory, local.wake
        )
    except BaseException:
        local.close()
        raise
    return ExecutorRouter(local, location, [kubernetes, *remotes])
