"""Where secrets come from. Definitions hold only these sources, never a value."""

from collections.abc import Mapping

from msgspec import Struct

MAX_SECRET_BYTES = 64_000
MAX_SECRETS_PER_STEP = 100
# An entry of `AttemptSpec.env` that is never exported: the source variables, separated by spaces. It travels with the
# attempt, since a worker's jobs file need not declare the secrets.
HIDDEN_VARIABLES = "TG_HIDDEN_VARIABLES"


class SecretSource(Struct, frozen=True, omit_defaults=True):
    """Either the environment variable `env`, or `file`, which is relative to the jobs file's directory."""

    env: str | None = None
    file: str | None = None


def list_source_variables(secrets: Mapping[str, SecretSource]) -> list[str]:
    """Return the sorted names of the environment variables that `secrets` are read from."""
    return sorted({source.env for source in secrets.values() if source.env})
