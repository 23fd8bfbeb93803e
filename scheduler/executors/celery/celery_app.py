"""The Celery application that a scheduler and its workers share. A message carries only attempts' keys."""

import logging
import ssl
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote, urlsplit

from tidegate.scheduler.model.broker_url import get_server_urls, redact_broker_url
from tidegate.signals.errors import InputError

try:
    import redis
    from celery import Celery
except ImportError:
    raise InputError("`broker` needs the `celery` extra: pip install '.[celery]' in a copy of the repository") from None

log = logging.getLogger("tidegate")

TASK = "tidegate.attempt"
RECONNECT_SECONDS = 0.5

_SETTINGS = {
    "broker_transport_options": {
        "socket_timeout": 5,
        "socket_connect_timeout": 5,
        "socket_keepalive": True,
        # The scheduler resends lost messages itself. Kombu's emulation costs two more round trips for each, and stores
        # its state under keys that the user's own Celery shares.
        "ack_emulation": False,
    },
}

# Their messages contain URLs and tracebacks. `Broker.report_failure` logs a redacted error.
for _library in ("celery", "kombu"):
    logging.getLogger(_library).addHandler(logging.NullHandler())


class Broker(Celery):  # type: ignore[misc]
    """Overrides what Celery would read from the environment, which may be set for the user's own Celery."""

    def __init__(self, url: str) -> None:
        super().__init__("tidegate", set_as_current=False, fixups=[], config_source=_SETTINGS)
        self.name = redact_broker_url(url)
        self.backend_cls = "disabled"
        self._server_urls = get_server_urls(url)
        self._is_failing = False

    def connection_for_read(self, url: None = None, **options: Any) -> Any:
        """Return a connection that tries the primary server first, and the other servers if that fails."""
        server_urls = self._server_urls
        if len(server_urls) > 1 and (primary_url := next(filter(self._is_primary, server_urls), None)):
            server_urls = list(dict.fromkeys([primary_url, *server_urls]))
        return super().connection_for_read(server_urls, **options)

    connection_for_write = connection_for_read

    def send_keys(self, producer: Any, queue_name: str, keys: Sequence[str]) -> None:
        """Send one task message whose arguments are `keys`, in version 2 of Celery's message protocol."""
        # `send_task` would add routing, signals and 20 headers, and take several times as long.
        headers = {"lang": "py", "task": TASK, "id": keys[0]}
        producer.publish((keys, {}, None), routing_key=queue_name, serializer="json", headers=headers)

    def check_servers(self) -> None:
        """Raise `InputError` for a fault that no retry can fix. A server that is unreachable is only an outage."""
        for server_url in self._server_urls:
            try:
                is_cluster = self._fetch_server_info(server_url).get("cluster_enabled")
            except (redis.RedisError, OSError) as error:
                self._raise_on_tls_error(error)
                is_cluster = "cluster mode" in str(error)  # its reply to SELECT
            except (ImportError, AttributeError, ValueError) as error:
                raise InputError(f"the broker {self.name} has a bad option: {self._redact_passwords(error)}") from None
            if is_cluster:
                raise InputError(
                    f"the broker {self.name} is a Redis Cluster, which is not supported; use a plain Redis"
                )

    def report_failure(self, error: BaseException) -> None:
        """Log `error` without passwords, once for each outage."""
        if not self._is_failing:
            log.error(
                "cannot use the broker %s: %s. Attempts wait for it, and none is lost",
                self.name,
                self._redact_passwords(error),
            )
        self._is_failing = True

    def report_recovery(self) -> None:
        """Log the end of a reported outage."""
        if self._is_failing:
            log.info("the broker can be used again")
        self._is_failing = False

    def _fetch_server_info(self, server_url: str) -> dict[str, Any]:
        with super().connection_for_read(server_url) as connection:
            connection.ensure_connection(max_retries=0, reraise_as_library_errors=False)
            return dict(connection.default_channel.client.info())

    def _is_primary(self, server_url: str) -> bool:
        with suppress(redis.RedisError, OSError):
            return self._fetch_server_info(server_url).get("role") == "master"
        return False

    def _raise_on_tls_error(self, error: BaseException) -> None:
        cause = error.__context__
        if isinstance(cause, ssl.SSLCertVerificationError):
            reason = cause.verify_message.rstrip(".")
            fix = "Name its authority with ?ssl_ca_certs=FILE in the URL"
            if "mismatch" in reason:
                fix = "Use a host name in the URL that the certificate lists"
            raise InputError(
                f"the certificate of the broker {self.name} is not trusted: {reason}. "
                f"{fix}, or opt out with ?ssl_cert_reqs=none"
            ) from None
        if isinstance(cause, FileNotFoundError) and self.name.startswith("rediss"):
            raise InputError(f"a file that an ssl_ option of the broker {self.name} names does not exist") from None

    def _redact_passwords(self, error: BaseException) -> str:
        text = str(error)
        for server_url in self._server_urls:
            if password := urlsplit(server_url).password:
                text = text.replace(password, "***").replace(unquote(password), "***")
        return text.rstrip(".")


def build_queue_name(deployment_id: str, queue: str) -> str:
    """Return the broker's name for `queue`, which is unique to the deployment."""
    return f"tidegate.{deployment_id}.{queue}"
