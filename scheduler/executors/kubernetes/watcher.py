"""Keeps the state of a store's Jobs and pods in one namespace, with one watch for each resource."""

import asyncio
import logging
import time
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial

import msgspec

from tidegate.scheduler.executors.kubernetes.client import NO_CREDENTIALS, ApiError, ClusterClient, retry_request
from tidegate.scheduler.executors.kubernetes.manifests import ATTEMPT_LABEL, STORE_LABEL
from tidegate.scheduler.model.kubernetes import Manifest

log = logging.getLogger("tidegate")

_WATCH_SECONDS = 60  # the API server then ends the watch, so longer silence means a broken connection
_MIN_WATCH_INTERVAL_SECONDS = 0.5
_PAGE_SIZE = 500
_REQUIRED_RESOURCES = frozenset({"jobs", "pods"})


@dataclass
class JobState:
    """What the watches have shown of one attempt. It may lag, so only a request can prove that an object is absent."""

    job: Manifest | None = None
    pods: dict[str, Manifest] = field(default_factory=dict)  # those that exist, by name
    pod: Manifest | None = None  # the last state of its first pod, also after its deletion
    warnings: dict[str, Manifest] = field(default_factory=dict)  # the last warning event, by the kind of its object
    listeners: list[asyncio.Event] = field(default_factory=list)

    @property
    def is_pod_deleted(self) -> bool:
        return self.pod is not None and self.pod["metadata"]["name"] not in self.pods

    def notify_listeners(self) -> None:
        """Wake the tasks that wait for a change."""
        for listener in self.listeners:
            listener.set()


class NamespaceWatcher:
    """Also watches warning events, because a Job whose pod is refused has no other record of the cause."""

    def __init__(self, client: ClusterClient, store_id: str) -> None:
        self.client = client
        self.states: dict[str, JobState] = {}  # by Job name
        self.errors: dict[str, ApiError] = {}  # by resource, while its watch fails
        self._label_selector = f"{STORE_LABEL}={store_id}"
        self._listed_resources: set[str] = set()
        self._list_progress = asyncio.Event()

    def add_listener(self, name: str) -> tuple[JobState, asyncio.Event]:
        """Return the state of the Job `name`, and a new event that is set at each of its changes."""
        state = self.states.setdefault(name, JobState())
        state.listeners.append(asyncio.Event())
        return state, state.listeners[-1]

    def remove_listeners(self, name: str) -> None:
        """Remove all listeners of the Job `name`."""
        if state := self.states.get(name):
            state.listeners.clear()
            self._publish_change(name, state)

    async def wait_until_listed(self) -> None:
        """Return once Jobs and pods have been listed. Until then, raise the error of a list that has failed."""
        while unlisted_resources := _REQUIRED_RESOURCES - self._listed_resources:
            for resource in unlisted_resources & self.errors.keys():
                raise self.errors[resource].with_traceback(None)
            self._list_progress.clear()
            await self._list_progress.wait()

    async def run_watches(self) -> None:
        """Watch until the task is cancelled."""
        async with asyncio.TaskGroup() as tasks:
            for resource in _REQUIRED_RESOURCES:
                tasks.create_task(self._follow_resource(resource, {"labelSelector": self._label_selector}))
            tasks.create_task(self._follow_resource("events", {"fieldSelector": "type=Warning"}))

    async def _follow_resource(self, resource: str, selector: dict[str, str]) -> None:
        while True:
            list_and_watch = partial(self._list_and_watch, resource, selector)
            await retry_request(list_and_watch, partial(self._set_error, resource), is_persistent=True)
            await asyncio.sleep(_MIN_WATCH_INTERVAL_SECONDS)

    async def _list_and_watch(self, resource: str, selector: dict[str, str]) -> None:
        """Return when the watch has expired, or was interrupted. Only a failed list is an error."""
        version = await self._list_objects(resource, selector)
        buffer = bytearray()

        def handle_data(chunk: bytes) -> None:
            nonlocal version
            buffer.extend(chunk)
            *lines, buffer[:] = buffer.split(b"\n")
            for event in map(msgspec.json.decode, lines):
                manifest = event["object"]
                if event["type"] == "ERROR":
                    raise ApiError(manifest.get("code", 500), manifest.get("message", ""))
                if event["type"] != "BOOKMARK":
                    self._apply_object(resource, manifest, is_deleted=event["type"] == "DELETED")
                version = manifest["metadata"]["resourceVersion"]

        query = selector | {"watch": "true", "allowWatchBookmarks": "true", "timeoutSeconds": str(_WATCH_SECONDS)}
        with suppress(ApiError):
            while True:
                buffer.clear()
                next_watch_at = time.monotonic() + _MIN_WATCH_INTERVAL_SECONDS
                query["resourceVersion"] = version
                await self.client.stream_response(resource, query, _WATCH_SECONDS + 15, handle_data)
                await asyncio.sleep(next_watch_at - time.monotonic())

    async def _list_objects(self, resource: str, selector: dict[str, str]) -> str:
        """Replace the known objects of `resource`, and return the version from which to watch."""
        query = selector | {"limit": str(_PAGE_SIZE)}
        items: list[Manifest] = []
        while True:
            page = await self.client.send_request("GET", resource, None, **query)
            items += page["items"] or []
            if not page["metadata"].get("continue"):
                break
            query["continue"] = page["metadata"]["continue"]
        for state in self.states.values():
            if resource == "jobs":
                state.job = None
            elif resource == "pods":
                state.pods.clear()
        for item in items:
            self._apply_object(resource, item, is_deleted=False)
        self._listed_resources.add(resource)
        self._set_error(resource, None)
        self._publish_all_changes()
        return str(page["metadata"]["resourceVersion"])

    def _apply_object(self, resource: str, manifest: Manifest, is_deleted: bool) -> None:
        metadata = manifest["metadata"]
        if resource == "events":
            self._apply_warning(manifest, is_deleted)
            return
        metadata.pop("managedFields", None)
        name = metadata.get("labels", {}).get(ATTEMPT_LABEL, "")
        state = self.states.get(name) or self.states.setdefault(name, JobState())
        if resource == "jobs":
            state.job = None if is_deleted else manifest
        else:
            state.pods[metadata["name"]] = manifest
            if is_deleted:
                del state.pods[metadata["name"]]
            if state.pod is None or state.pod["metadata"]["uid"] == metadata["uid"]:
                state.pod = manifest
        self._publish_change(name, state)

    def _apply_warning(self, event: Manifest, is_deleted: bool) -> None:
        kind, name = event["involvedObject"].get("kind"), event["involvedObject"].get("name", "")
        state = self.states.get(name.rpartition("-")[0] if kind == "Pod" else name)
        if state and not is_deleted:
            state.warnings[kind] = event
            state.notify_listeners()

    def _set_error(self, resource: str, error: ApiError | None) -> None:
        if resource not in _REQUIRED_RESOURCES:
            return
        had_errors = bool(self.errors)
        if error:
            self.errors[resource] = error
        else:
            self.errors.pop(resource, None)
        self._list_progress.set()
        if error and not had_errors:
            if error.status != NO_CREDENTIALS:  # each attempt reports that
                log.error("Kubernetes Jobs cannot be watched, so their steps wait: %s", error)
            self._publish_all_changes()
        elif had_errors and not self.errors:
            log.info("Kubernetes Jobs can be watched again")

    def _publish_all_changes(self) -> None:
        for name, state in list(self.states.items()):
            self._publish_change(name, state)

    def _publish_change(self, name: str, state: JobState) -> None:
        state.notify_listeners()
        if not (state.listeners or state.job or state.pods):
            del self.states[name]
