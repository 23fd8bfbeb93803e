"""The project's own admin and viewer tokens, and the signed tokens that represent them in links and cookies."""

import hmac
import os
import secrets
import tempfile
import time
from contextlib import suppress
from hashlib import sha256
from pathlib import Path
from typing import Literal, NamedTuple

from itsdangerous import BadSignature, Signer

from tidegate.scheduler.model.users import Role
from tidegate.signals.errors import InputError

Purpose = Literal["link", "session"]

_ROLES: tuple[Role, ...] = ("admin", "viewer")


class Tokens(NamedTuple):
    admin: str
    viewer: str

    def get_token_role(self, token: str) -> Role | None:
        """Return the role whose token is `token`, or None. The comparison takes constant time."""
        candidate = os.fsencode(token)
        return next((role for role in _ROLES if hmac.compare_digest(candidate, os.fsencode(getattr(self, role)))), None)

    def create_signed_token(self, role: Role, purpose: Purpose, seconds: int) -> str:
        """Return a signed expiry time, `seconds` from now. It is revoked with the role's token, which it conceals."""
        return self._create_signer(role, purpose).sign(str(int(time.time()) + seconds)).decode()

    def verify_signed_token(self, text: str, purpose: Purpose) -> Role | None:
        """Return the role that `text` was signed for, or None if it is invalid, expired or for another purpose."""
        for role in _ROLES:
            with suppress(BadSignature):
                expires_at = int(self._create_signer(role, purpose).unsign(os.fsencode(text)))
                return role if expires_at > time.time() else None
        return None

    def _create_signer(self, role: Role, purpose: Purpose) -> Signer:
        return Signer(os.fsencode(getattr(self, role)), salt=purpose, key_derivation="hmac", digest_method=sha256)


def load_tokens(state_directory: Path) -> Tokens:
    """Return the tokens from the environment, or else from files in `state_directory`, which it creates."""
    return Tokens(
        os.environ.get("TIDEGATE_TOKEN", "").strip() or _load_or_create_token(state_directory / "token"),
        os.environ.get("TIDEGATE_READ_TOKEN", "").strip() or _load_or_create_token(state_directory / "read-token"),
    )


def _load_or_create_token(path: Path) -> str:
    if not path.exists():
        # The file is private from its creation, and complete before a second service can read it.
        with tempfile.NamedTemporaryFile("w", dir=path.parent) as temporary_file, suppress(FileExistsError):
            print(secrets.token_urlsafe(32), file=temporary_file, flush=True)
            os.fsync(temporary_file.fileno())
            os.link(temporary_file.name, path)
    if not (token := path.read_text(errors="replace").strip()):
        raise InputError(f"{path} is empty; delete it, and a new token is made")
    return token
