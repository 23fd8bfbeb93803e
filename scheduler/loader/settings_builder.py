"""Builds the settings from the top-level keys of the main file."""

import os
from typing import Any

from tidegate.scheduler.loader.diagnostics import DiagnosticCollector
from tidegate.scheduler.loader.kubernetes_builder import build_kubernetes_settings
from tidegate.scheduler.loader.notify_builder import build_notification_targets
from tidegate.scheduler.loader.scalar_parsers import BROKER_URL, DATABASE_URL, DIRECTORY
from tidegate.scheduler.loader.secret_builder import build_secret_sources
from tidegate.scheduler.loader.value_types import INVALID, Fields
from tidegate.scheduler.model.definitions import Settings, SourceLocation
from tidegate.signals.errors import InputError

_VERBATIM_KEYS = frozenset(
    {"slots", "timezone", "database", "broker", "pools", "retention", "quantum", "project", "state_directory"}
)
_ENV_OVERRIDES = {
    "TIDEGATE_DATABASE": ("database", DATABASE_URL),
    "TIDEGATE_BROKER": ("broker", BROKER_URL),
    "TIDEGATE_STATE_DIRECTORY": ("state_directory", DIRECTORY),
}


def get_default_slots() -> int:
    """Return the number of CPUs, but at least 4."""
    return max(4, os.cpu_count() or 0)


def build_settings(root: Fields, file: str, diagnostics: DiagnosticCollector) -> Settings:
    """Return the settings, with environment overrides. They are valid only if no error was reported."""
    values: dict[str, Any] = {"slots": get_default_slots(), **root.select_values(_VERBATIM_KEYS)}
    for variable, (key, value_type) in _ENV_OVERRIDES.items():
        if text := os.environ.get(variable):
            try:
                values[key] = value_type.parse(text)
            except InputError as error:
                diagnostics.add_error(SourceLocation(file, 1), f"${variable}: {error}", "correct it, or unset it")
    tenants = {
        name: 1.0 if tenant is INVALID else tenant.values.get("share", 1.0)
        for name, tenant in root.values.get("tenants", {}).items()
    }
    values["secrets"] = build_secret_sources(root, diagnostics)
    values["kubernetes"] = build_kubernetes_settings(root)
    return Settings(**values, tenants=tenants, notify=build_notification_targets(root, diagnostics))
