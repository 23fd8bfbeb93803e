"""The problems that currently prevent this process from scheduling. While there is one, /healthz answers 503.

    report_problem("clock", "the clock is behind the last fire")
    clear_problem("clock")

Like logging, the registry is process-wide and safe to use from any thread. /healthz needs no token, so a message must
not contain a path, host, user or command. Log those separately.
"""

_messages_by_key: dict[str, str] = {}


def report_problem(key: str, message: str) -> None:
    """Set the message for `key`. It stays until `clear_problem(key)`."""
    _messages_by_key[key] = message


def clear_problem(key: str) -> None:
    """Remove the problem under `key`, if there is one."""
    _messages_by_key.pop(key, None)


def get_problems() -> dict[str, str]:
    """Return a copy of the current messages, by key."""
    return _messages_by_key.copy()


def replace_problems(messages_by_key: dict[str, str]) -> None:
    """Replace the whole registry, as the web process does with each heartbeat from `serve`."""
    global _messages_by_key
    _messages_by_key = messages_by_key
