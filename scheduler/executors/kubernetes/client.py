"""Requests to one namespace of a cluster, as plain JSON, and the rules for retrying them."""

import asyncio
import asyncio.sslproto
import os
import random
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import Any, Literal

import aiohttp
import msgspec
from kubernetes.aio import config
from kubernetes.aio.client.api_client import ApiClient
from kubernetes.aio.client.configuration import Configuration

from tidegate.scheduler.model.kubernetes import ClusterLocation, Manifest

_SERVICE_ACCOUNT_DIRECTORY = Path("/var/run/secrets/kubernetes.io/serviceaccount")
_REQUEST_TIMEOUT_SECONDS = 30.0
_MAX_CONCURRENT_REQUESTS = 16
_MAX_RETRY_DELAY_SECONDS = 5.0
_DENIAL_RETRY_SECONDS = 10.0  # an API server that has just started denies requests until it has loaded its roles
_CREDENTIALS_RELOAD_SECONDS = 2.0
_NO_RESPONSE, NO_CREDENTIALS = 0, -1  # in place of an HTTP status

# asyncio allocates this buffer for each TLS connection, and each live log holds one. It has no option for the size,
# whose default of 256 KiB would cost 260 MB for 1,000 attempts. A TLS record has at most 16 KiB.
asyncio.sslproto.SSLProtocol.max_size = 16 * 1024


class ApiError(Exception):
    """A request failed. `reason` is the one in the API server's `Status`."""

    def __init__(self, status: int, message: str, reason: str = "", retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status, self.reason, self.retry_after = status, reason, retry_after

    @property
    def is_transient(self) -> bool:
        """Whether the same request may succeed later, with no change by an administrator."""
        is_unavailable = self.status in (_NO_RESPONSE, 408, 429) or self.status >= 500
        return is_unavailable or self.reason == "Conflict" or is_quota_refusal(str(self))


def is_quota_refusal(message: str) -> bool:
    """Return whether `message` says that a ResourceQuota has no capacity now."""
    return "exceeded quota" in message or "status unknown for quota" in message


async def retry_request[T](
    send_request: Callable[[], Awaitable[T]],
    on_error: Callable[[ApiError], None] | None = None,
    is_persistent: bool = False,
) -> T:
    """Return the result of `send_request`, retried after a transient error, or after any error if `is_persistent`."""
    delay, denial_deadline = 0.1, None
    while True:
        try:
            return await send_request()
        except ApiError as error:
            if is_persistent or error.is_transient:
                denial_deadline = None
            else:
                denial_deadline = denial_deadline or time.monotonic() + _DENIAL_RETRY_SECONDS
                if error.status not in (401, 403) or time.monotonic() >= denial_deadline:
                    raise
            if on_error:
                on_error(error)
            await asyncio.sleep(max(error.retry_after, delay) * random.uniform(1, 1.25))
            delay = min(2 * delay, _MAX_RETRY_DELAY_SECONDS)


class ClusterClient:
    """Every method raises `ApiError`. A `path` starts with the resource's plural name, such as `pods/NAME/log`."""

    def __init__(self, location: ClusterLocation) -> None:
        self._location = location
        self._namespace = location.namespace
        self._configuration = Configuration(connection_pool_maxsize=0)  # no limit, since each log stream holds one
        self._configuration.disable_strict_ssl_verification = True  # as kubectl: older cluster CAs lack extensions
        self._api: ApiClient | None = None
        self._are_credentials_rejected = False
        self._credentials_loaded_at = 0.0
        self._credentials_lock = asyncio.Lock()
        self._request_slots = asyncio.Semaphore(_MAX_CONCURRENT_REQUESTS)

    async def send_request(self, method: str, path: str, body: Manifest | None = None, **query: str) -> Manifest:
        """Return the decoded response."""
        async with (
            self._request_slots,
            self._open_response(method, path, body, query, _REQUEST_TIMEOUT_SECONDS) as data,
        ):
            response: Manifest = msgspec.json.decode(await data.read())
            return response

    async def find_object(self, resource: str, name: str) -> Manifest | None:
        """Return the object, or None if it does not exist."""
        try:
            return await self.send_request("GET", f"{resource}/{name}")
        except ApiError as error:
            if error.reason != "NotFound":
                raise
            return None

    async def create_object(self, resource: str, manifest: Manifest) -> Manifest | None:
        """Return the new object, or None if its name exists. An unknown field is an error."""
        try:
            return await self.send_request("POST", resource, manifest, fieldValidation="Strict")
        except ApiError as error:
            if error.reason != "AlreadyExists":
                raise
            return None

    async def delete_object(self, resource: str, name: str, propagation: Literal["Background", "Foreground"]) -> None:
        """Request the deletion of an object and its dependents, if it exists."""
        try:
            await self.send_request("DELETE", f"{resource}/{name}", {"propagationPolicy": propagation})
        except ApiError as error:
            if error.reason != "NotFound":
                raise

    async def stream_response(
        self, path: str, query: dict[str, str], idle_timeout: float | None, on_data: Callable[[bytes], None]
    ) -> None:
        """Call `on_data` with no bytes when the response starts, and then with each chunk until it ends."""
        async with self._open_response("GET", path, None, query, idle_timeout) as data:
            on_data(b"")
            async for chunk in data.iter_any():
                on_data(chunk)

    async def close(self) -> None:
        """Close all connections."""
        if self._api:
            await self._api.close()  # type: ignore[no-untyped-call]

    @asynccontextmanager
    async def _open_response(
        self, method: str, path: str, body: Manifest | None, query: dict[str, str], idle_timeout: float | None
    ) -> AsyncIterator[aiohttp.StreamReader]:
        api = await self._ensure_api()
        group = "apis/batch/v1" if path.startswith("jobs") else "api/v1"
        request = await api.param_serialize(
            method,
            f"/{group}/namespaces/{self._namespace}/{path}",
            query_params=list(query.items()),
            header_params={"Content-Type": f"application/{'merge-patch+json' if method == 'PATCH' else 'json'}"},
            body=body,
            auth_settings=["BearerToken"],
        )
        timeout = aiohttp.ClientTimeout(connect=_REQUEST_TIMEOUT_SECONDS, sock_read=idle_timeout)
        try:
            async with (await api.call_api(*request, _request_timeout=timeout)).response as response:
                if response.status >= 300:
                    self._are_credentials_rejected |= response.status == 401
                    raise _build_status_error(response, await response.read())
                yield response.content
        except (aiohttp.ClientError, OSError, msgspec.DecodeError) as error:
            cause = str(error) or "timed out"
            raise ApiError(_NO_RESPONSE, f"the Kubernetes API server cannot be reached: {cause}") from None

    async def _ensure_api(self) -> ApiClient:
        async with self._credentials_lock:
            is_reload_due = time.monotonic() >= self._credentials_loaded_at + _CREDENTIALS_RELOAD_SECONDS
            if self._api is None or (self._are_credentials_rejected and is_reload_due):
                try:
                    await self._load_credentials()
                    self._api = self._api or ApiClient(self._configuration)
                except Exception as error:  # the library lets the errors of YAML, TLS and files through
                    cause = error if isinstance(error, config.ConfigException | OSError) else "it is malformed"
                    message = f"the kubeconfig cannot be used ({cause}); set $KUBECONFIG, or run in the cluster"
                    raise ApiError(NO_CREDENTIALS, message) from None
                self._are_credentials_rejected, self._credentials_loaded_at = False, time.monotonic()
            return self._api

    async def _load_credentials(self) -> None:
        is_in_cluster = "KUBERNETES_SERVICE_HOST" in os.environ and (_SERVICE_ACCOUNT_DIRECTORY / "token").exists()
        if is_in_cluster and not self._location.context:
            config.load_incluster_config(self._configuration)  # type: ignore[no-untyped-call]
            default_namespace = (_SERVICE_ACCOUNT_DIRECTORY / "namespace").read_text().strip()
        else:
            paths, context = os.environ.get("KUBECONFIG") or "~/.kube/config", self._location.context or None
            loader = await config.load_kube_config(  # type: ignore[no-untyped-call]
                paths, context, self._configuration, persist_config=False
            )
            self._location = self._location._replace(context=loader.current_context["name"])  # for a reload
            default_namespace = loader.current_context["context"].get("namespace") or "default"
        self._namespace = self._namespace or default_namespace


def _build_status_error(response: aiohttp.ClientResponse, body: bytes) -> ApiError:
    status: dict[str, Any] = {}
    with suppress(msgspec.DecodeError):
        status = msgspec.json.decode(body, type=dict[str, Any])
    retry_after = response.headers.get("Retry-After", "")
    message = status.get("message") or f"the Kubernetes API server answered {response.status} {response.reason}"
    delay = min(int(retry_after), _REQUEST_TIMEOUT_SECONDS) if retry_after.isdecimal() else 0
    return ApiError(response.status, message, status.get("reason", ""), delay)
