"""Builds the top-level `secrets`, and gives each step the sources of those that it lists."""

import re
from collections.abc import Collection, Mapping

from msgspec.structs import replace

from tidegate.scheduler.loader.diagnostics import DiagnosticCollector, quote_value
from tidegate.scheduler.loader.value_types import INVALID, Fields, LocatedValue
from tidegate.scheduler.model.definitions import StepDefinition
from tidegate.scheduler.model.secrets import MAX_SECRETS_PER_STEP, SecretSource
from tidegate.scheduler.model.variables import list_referenced_variables

_SHELL_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)(?![\w:+-])")  # without a default, as in ${NAME:-x}


def build_secret_sources(root: Fields, diagnostics: DiagnosticCollector) -> dict[str, SecretSource]:
    """Return the sources in the top-level `secrets`, by name."""
    sources = {}
    for name, entry in root.values.get("secrets", {}).items():
        if entry is not INVALID and len(entry.nodes) != 1:
            fix = "write {env: VARIABLE} or {file: PATH}"
            diagnostics.add_error(entry.node, f"the secret {name} needs either `env` or `file`", fix)
        sources[name] = SecretSource() if entry is INVALID else SecretSource(**entry.values)
    return sources


def inherit_secret_names(inherited: list[LocatedValue], fields: Fields) -> list[LocatedValue]:
    """Return `inherited` with the names that `fields` adds. An empty or null `secrets` inherits none."""
    if "secrets" in fields.cleared or fields.values.get("secrets") == []:
        return []
    return [*inherited, *fields.values.get("secrets", ())]


def check_secret_names(job: Fields, sources: Mapping[str, SecretSource], diagnostics: DiagnosticCollector) -> None:
    """Report each name in the `secrets` of `job` or its steps that is not in `sources`."""
    for fields in (job, *job.values.get("steps", ())):
        for name, node in fields.values.get("secrets", ()):
            if name not in sources:
                fix = f"declare it at the top of the main file, as in secrets: {{{name}: {{env: VARIABLE}}}}"
                message = f"unknown secret {quote_value(name)}"
                diagnostics.add_error(node, message, diagnostics.suggest_fix(name, sources, fix))


def attach_secrets(
    steps: tuple[StepDefinition, ...],
    job: Fields,
    sources: Mapping[str, SecretSource],
    diagnostics: DiagnosticCollector,
) -> tuple[StepDefinition, ...]:
    """Return `steps` with their secrets, and report an `env` entry that replaces a secret or reads its source."""
    if not sources:
        return steps
    names_by_variable = {source.env: name for name, source in sources.items() if source.env}
    fields_by_step = {fields.values.get("name"): fields for fields in job.values.get("steps", ())}
    attached_steps = []
    for step in steps:
        fields = fields_by_step.get(step.name, job)
        names = inherit_secret_names(job.values.get("secrets", []), fields)
        secrets = {name: sources[name] for name, _ in names if name in sources}
        if len(secrets) > MAX_SECRETS_PER_STEP:
            diagnostics.add_error(fields.node, f"a step has more than the limit of {MAX_SECRETS_PER_STEP} secrets")
        located_env = job.values.get("env", {}) | fields.values.get("env", {})
        for name, value in step.env.items():
            node = getattr(located_env.get(name), "node", fields.node)
            if name in secrets:
                diagnostics.add_error(node, f"{name} is both in `env` and in `secrets`", "keep one")
            for variable in list_referenced_variables(value):
                if variable not in secrets and (secret := names_by_variable.get(variable)):
                    message = f"env.{name}: {variable} is the source of the secret {secret}, so no step may read it"
                    diagnostics.add_error(node, message, f"add `secrets: [{secret}]`, and write ${{{secret}}}")
        available = secrets.keys() | step.env.keys()
        for variable in _list_missing_variables(step.run, names_by_variable, available):
            secret = names_by_variable[variable]
            message = f"`run` reads ${variable}, the source of the secret {secret}, which no step inherits"
            diagnostics.add_warning(fields.nodes["run"], message, f"add `secrets: [{secret}]`, and write ${secret}")
        attached_steps.append(replace(step, secrets=secrets) if secrets else step)
    job_secrets = {name for name, _ in job.values.get("secrets", ())}
    for entry in job.values.get("depends_on", ()):
        for variable in _list_missing_variables(
            entry.values.get("command"), job_secrets | names_by_variable.keys(), ()
        ):
            message = f"the `command` reads ${variable}, but only steps get secrets"
            diagnostics.add_warning(entry.nodes["command"], message, "read the value from a file, or wait in a step")
    return tuple(attached_steps)


def _list_missing_variables(command: object, hidden: Collection[str], available: Collection[str]) -> list[str]:
    """Return the variables in `hidden` and not in `available` that `command` reads, if it is a shell command."""
    names = _SHELL_VARIABLE.findall(command) if isinstance(command, str) else []
    return [name for name in names if name in hidden and name not in available]
