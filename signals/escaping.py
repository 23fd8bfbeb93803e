"""Escapes untrusted text for display and storage."""


def escape_unprintable(text: str) -> str:
    """Return `text` with line breaks, control codes and undecodable bytes escaped."""
    return text if text.isprintable() else "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)
