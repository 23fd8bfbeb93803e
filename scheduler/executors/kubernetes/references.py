"""Escapes the text in a container that the kubelet would expand: `$(NAME)`, and `$$`, which it reduces to `$`."""

import re
from collections.abc import Iterable

from tidegate.scheduler.model.kubernetes import Manifest

# The kubelet copies `$(TEXT)` unchanged, up to the first `)`, if no variable has that name.
_SPECIAL_SEQUENCE = re.compile(r"\$(?=\$)|\$\(([^)]*)\)")
_VARIABLE_NAME = re.compile(r"[-.\w]+")
_PROGRAM_NAME = re.compile(r"[a-z][a-z0-9]*")  # Services and admission webhooks add no variables with such names


class ReferenceEscaper:
    """Escapes only what could be expanded, so that `kubectl` shows `echo $HOME $(date)` as written."""

    def __init__(self, variable_names: Iterable[str], pod_overrides: Iterable[Manifest]) -> None:
        containers = [item for pod in pod_overrides for item in pod.get("spec", {}).get("containers", ())]
        variables = (variable for container in containers for variable in container.get("env") or ())
        self._names = {*variable_names, *(str(item.get("name")) for item in variables if isinstance(item, dict))}
        self._has_unknown_names = any(container.get("envFrom") for container in containers)

    def escape_text(self, text: str) -> str:
        """Return the value that the kubelet expands to `text`."""
        return _SPECIAL_SEQUENCE.sub(lambda match: f"${match[0]}" if self._needs_escape(match[1]) else match[0], text)

    def _needs_escape(self, name: str | None) -> bool:
        if name is None or name in self._names:
            return True
        return bool(_VARIABLE_NAME.fullmatch(name) and (self._has_unknown_names or not _PROGRAM_NAME.fullmatch(name)))
