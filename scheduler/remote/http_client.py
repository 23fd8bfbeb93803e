"""The HTTP client of a service's /api/commands."""

import json
import os
import ssl
from collections.abc import Generator
from contextlib import suppress
from http.client import HTTPException, HTTPResponse
from importlib.metadata import version
from urllib.error import HTTPError
from urllib.parse import urlsplit
from urllib.request import HTTPRedirectHandler, ProxyHandler, Request, build_opener

from tidegate.scheduler.remote.frames import (
    READ_TIMEOUT_SECONDS,
    ConnectionLostError,
    Frame,
    decode_frames,
    encode_frame,
)
from tidegate.signals.errors import InputError, TidegateError

COMMAND_ID_HEADER = "tidegate-command"

_MAX_ERROR_BYTES = 1 << 16


class _RedirectRefuser(HTTPRedirectHandler):
    def redirect_request(self, *arguments: object, **keywords: object) -> None:
        """Return None, so that the token is never sent to another address."""


class ServiceClient:
    """A service's URL and a token, by default $TIDEGATE_TOKEN. It is thread-safe, and holds no connection."""

    def __init__(self, url: str, token: str | None = None) -> None:
        if os.environ.get("TIDEGATE_IN_TEST"):
            raise InputError(
                "this command runs in a step of `tidegate test`, so it may not use a service. To skip it in tests, "
                "check $TIDEGATE_IN_TEST in the step"
            )
        self.url = _normalize_url(url)
        self._token = (os.environ.get("TIDEGATE_TOKEN", "") if token is None else token).strip()
        if not self._token:
            raise InputError(f"{self.url} needs a token; set $TIDEGATE_TOKEN to one from `tidegate user add`")
        if not self._token.isprintable():
            raise InputError("the token has a line break or another control character; copy it again")
        is_loopback = urlsplit(self.url).hostname in ("localhost", "127.0.0.1", "::1")
        self._opener = build_opener(_RedirectRefuser, ProxyHandler({} if is_loopback else None))
        self._version = version("tidegate")

    def start_command(self, request: Frame) -> tuple[str, Generator[Frame]]:
        """Send `request`, and return the command's ID and its frames. Closing the frames closes the connection."""
        response = self._post_frame("/api/commands", request | {"version": self._version})
        if not (command_id := response.headers[COMMAND_ID_HEADER]):
            response.close()
            raise InputError(f"{self.url} is not a Tidegate service, or a proxy answered in its place")
        return command_id, self._read_frames(response)

    def send_input(self, command_id: str, frame: Frame) -> None:
        """Send `frame` to a command that `start_command` started."""
        self._post_frame(f"/api/commands/{command_id}/input", frame).close()

    def _read_frames(self, response: HTTPResponse) -> Generator[Frame]:
        with response, suppress(OSError, HTTPException):
            yield from decode_frames(response)
        raise ConnectionLostError(
            f"the connection to {self.url} was lost: the service has stopped, or the token was revoked. A request "
            "that was already stored continues"
        )

    def _post_frame(self, path: str, frame: Frame) -> HTTPResponse:
        authorization = f"Bearer {self._token}".encode().decode("latin-1")
        headers = {"authorization": authorization, "content-type": "application/json"}
        try:
            response: HTTPResponse = self._opener.open(
                Request(self.url + path, encode_frame(frame), headers), timeout=READ_TIMEOUT_SECONDS
            )
        except HTTPError as error:
            with error:
                raise self._build_status_error(error) from None
        except (OSError, HTTPException, UnicodeError) as error:
            cause = getattr(error, "reason", None)
            if isinstance(cause, ssl.SSLCertVerificationError):
                raise TidegateError(
                    f"the certificate of {self.url} is not trusted: {cause.verify_message}; for a private "
                    "certificate authority, set $SSL_CERT_FILE"
                ) from None
            detail = getattr(cause, "strerror", None) or cause or error
            raise TidegateError(
                f"cannot reach {self.url}: {detail}; check the URL, and that `tidegate serve` is running there"
            ) from None
        return response

    def _build_status_error(self, error: HTTPError) -> TidegateError:
        try:
            message = str(json.loads(error.read(_MAX_ERROR_BYTES))["error"])
        except ValueError, LookupError, TypeError, OSError, HTTPException:
            message = ""
        if error.code == 401:
            return InputError(f"{self.url} rejected the token; set $TIDEGATE_TOKEN to one from `tidegate user add`")
        if 300 <= error.code < 400:
            return InputError(
                f"{self.url} redirects to {error.headers['location']}, and the token is not sent there; use the "
                "service's own URL, or let the proxy pass requests that have a bearer token"
            )
        if error.code in (404, 405) and error.url.endswith("/api/commands"):
            return InputError(
                f"{self.url} accepts no remote commands; check the URL's path, and that the service runs "
                f"Tidegate {self._version}"
            )
        if not message:
            return TidegateError(
                f"{self.url} responded with {error.code} {error.reason}; check that `tidegate serve` is running there"
            )
        return (InputError if error.code < 500 else TidegateError)(f"{self.url}: {message}")


def _normalize_url(url: str) -> str:
    url = url.strip()
    try:
        parts = urlsplit(url)
        is_valid = parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
        is_valid &= url.isprintable() and parts.path.isascii()
    except ValueError:
        is_valid = False
    if not is_valid or any(character in url for character in "@?# "):
        # The URL is not repeated, since it may have a password or a sign-in pass.
        raise InputError(
            "the URL must be like https://jobs.example.com/tidegate or http://localhost:8750, with no user, "
            "password, query or invisible character"
        )
    return url.rstrip("/")
