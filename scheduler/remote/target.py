"""Decides between a local project and a service's URL."""

import os

from tidegate.signals.errors import InputError

URL_VARIABLE = "TIDEGATE_URL"


def select_url(url: str | None, has_path: bool) -> str | None:
    """Return the service's URL, or None for a local project. An explicit URL or path overrides the environment."""
    if url is not None:
        if has_path:
            raise InputError("both a URL and a jobs file are given; a service uses its own jobs file, so give only one")
        return url
    if has_path or not (url := os.environ.get(URL_VARIABLE, "").strip()):
        return None
    if os.environ.get("TIDEGATE_CONFIG"):
        raise InputError(
            f"${URL_VARIABLE} and $TIDEGATE_CONFIG are both set, and may name different projects; unset one, or "
            "choose with --url URL or -c FILE"
        )
    return url
