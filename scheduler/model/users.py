"""Users and their roles."""

import re
from typing import Literal, get_args

from msgspec import Struct

from tidegate.signals.errors import InputError

Role = Literal["viewer", "operator", "admin"]
ROLES: tuple[Role, ...] = get_args(Role)  # each includes the permissions of those before it

SHARED_TOKEN_ACTOR = "web"  # the audit log's name for whoever uses the project's own tokens

_NAME_PATTERN = re.compile(r"\w[\w.@+'|:\\-]{0,127}")
_RESERVED_NAMES = frozenset({SHARED_TOKEN_ACTOR, "scheduler", "retention", "recheck", "auto_repair"})


class User(Struct):
    user: str
    role: Role
    created_at: str


class NewUser(Struct):
    user: str
    role: Role
    token: str  # only its hash is stored


def includes_role(role: Role, required_role: Role) -> bool:
    """Return whether `role` has the permissions of `required_role`."""
    return ROLES.index(role) >= ROLES.index(required_role)


def validate_user_name(name: str) -> None:
    """Raise `InputError` if `name` is malformed, or is a name that Tidegate itself has in the audit log."""
    if not _NAME_PATTERN.fullmatch(name):
        raise InputError(
            f"{name[:140]!r} is not a user name; use a login name or an email address, without spaces, "
            "of at most 128 characters"
        )
    if name.lower() in _RESERVED_NAMES:
        raise InputError(f"the user name {name!r} is reserved for Tidegate's own audit entries; choose another")
