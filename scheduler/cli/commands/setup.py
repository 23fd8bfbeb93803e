"""Commands that create and check a jobs file."""

import os
import shlex
import time
from collections.abc import Iterable
from pathlib import Path
from typing import BinaryIO
lazy import json

import click
lazy from click.shell_completion import get_completion_class

from tidegate.scheduler.cli.options import declare_command, get_config_option, is_json_output
from tidegate.scheduler.cli.output import print_result
from tidegate.scheduler.model.formatting import format_count
from tidegate.scheduler.remote.target import URL_VARIABLE
from tidegate.signals.errors import InputError
from tidegate.signals.escaping import escape_unprintable
lazy from tidegate.scheduler.loader.crontab.converter import convert_crontab
lazy from tidegate.scheduler.loader.file_discovery import find_jobs_file
lazy from tidegate.scheduler.loader.json_schema import build_json_schema
lazy from tidegate.scheduler.loader.project_loader import load_definitions
lazy from tidegate.scheduler.queries.rename_check import find_rename_warnings
lazy from tidegate.scheduler.queries.strict_check import find_missing_targets

_MAX_CRONTAB_MB = 4


@declare_command("init", "init")
def init() -> None:
    """Write a small working project. Its jobs are named hourly and daily."""
    configured_path = os.path.expanduser(get_config_option() or os.environ.get("TIDEGATE_CONFIG") or ".")
    path = (
        Path(configured_path, "tidegate.yaml")
        if os.path.isdir(configured_path) or configured_path.endswith("/")
        else Path(configured_path)
    )
    if existing := next((file for file in (path, path.with_suffix(".yml")) if file.exists()), None):
        raise InputError(f"{existing} already exists, and has been left as it is")
    schema = path.with_name("tidegate.schema.json")
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(Path(__file__).with_name("starter.yaml").read_bytes())
    schema.write_text(json.dumps(build_json_schema(), indent=2) + "\n")
    needs_option = get_config_option() or os.environ.get(URL_VARIABLE)
    tidegate = shlex.join(["tidegate", "-c", str(path)]) if needs_option else "tidegate"
    lines = [
        f"wrote {path}, and {schema} for your editor. Next:",
        f"  {tidegate} run daily --upstream   # run the latest day, and the hours that it needs",
        f"  {tidegate} serve                  # run on schedule, with a web page",
    ]
    print_result(
        {"written": [click.format_filename(file) for file in (path, schema)]}, lambda: map(escape_unprintable, lines)
    )


@declare_command("check", "check", "check --strict -c tidegate.yaml --json")
@click.option("--strict", is_flag=True, help="Also fail on warnings, and on a missing call, program, cwd or python.")
def check(strict: bool) -> None:
    """Report every error in the jobs files. Each comes with its file, its line and a likely fix."""
    definitions = load_definitions(find_jobs_file(get_config_option()), time.time())
    problems = definitions.problems + find_rename_warnings(definitions)
    problems += find_missing_targets(definitions) if strict else []
    errors = [problem for problem in problems if problem.severity == "error"]
    warnings = [problem for problem in problems if problem.severity == "warning"]
    is_ok = not (problems if strict else errors)

    def format_text() -> Iterable[str]:
        yield from map(str, problems)
        summary = (
            format_count(len(errors), "error") if errors else f"{format_count(len(definitions.jobs), 'job')}, no errors"
        )
        yield f"{summary}, {format_count(len(warnings), 'warning')}" if warnings else summary
        if not (is_ok or errors):
            yield "--strict fails on warnings"

    print_result({"ok": is_ok, "jobs": list(definitions.jobs), "errors": errors, "warnings": warnings}, format_text)
    click.get_current_context().exit(0 if is_ok else 2)


@declare_command("import-crontab", "import-crontab my.crontab > tidegate.yaml", "import-crontab /etc/crontab --system")
@click.argument("file", type=click.File("rb"))
@click.option("--system", is_flag=True, help="Each line names its user, as in /etc/crontab.")
def import_crontab(file: BinaryIO, system: bool) -> None:
    """Print a jobs file that does what a crontab does. FILE may be - for standard input."""
    if not system and os.geteuid() == 0 and os.path.isfile(file.name) and os.stat(file.name).st_uid != 0:
        raise InputError(
            f"{file.name} is another user's crontab, and its jobs would run as root; import it as that user"
        )
    data = file.read(_MAX_CRONTAB_MB << 20)
    if file.read(1):
        raise InputError(f"{file.name} is larger than {_MAX_CRONTAB_MB} MB, the limit for a crontab; split it")
    try:
        conversion = convert_crontab(data, system)
    except InputError as error:
        raise InputError(f"{file.name}: {error}") from None
    for note in conversion.notes:
        click.echo(escape_unprintable(f"{file.name}: {note}"), err=True)
    if is_json_output():
        print_result(conversion.jobs, list)
    else:
        click.echo(conversion.yaml.encode(), nl=False)


@declare_command(
    "completion", "completion bash >> ~/.bashrc", "completion fish > ~/.config/fish/completions/tidegate.fish"
)
@click.argument("shell", type=click.Choice(["bash", "zsh", "fish"], case_sensitive=False))
def completion(shell: str) -> None:
    """Print a shell's completion script. It completes commands, options and job names."""
    completer = get_completion_class(shell)
    assert completer is not None
    script = completer(click.get_current_context().find_root().command, {}, "tidegate", "_TIDEGATE_COMPLETE").source()
    print_result({"shell": shell, "script": script}, lambda: [script])


COMMANDS = [init, check, import_crontab, completion]
