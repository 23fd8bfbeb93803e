"""Builds a jobs file that is equivalent to a crontab."""

import os
import pwd
import re
import shlex
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from tzlocal import get_localzone_name

from tidegate.scheduler.loader.crontab.debian import describe_differences
from tidegate.scheduler.loader.crontab.job_names import JobNameGenerator
from tidegate.scheduler.loader.crontab.parser import (
    Comment,
    Entry,
    Setting,
    add_line_number_to_errors,
    parse_line,
    split_lines,
)
from tidegate.scheduler.loader.crontab.yaml_output import Section, render_jobs_file
from tidegate.scheduler.loader.paste_artifacts import find_invisible_character
from tidegate.scheduler.loader.scalar_parsers import ENV_NAME
from tidegate.signals.errors import InputError
from tidegate.signals.escaping import escape_unprintable
from tidegate.signals.schedule.validation import make_schedule

_CRON_SHELL = "/bin/sh"
_NO_MAIL = "Tidegate sends no mail. `tidegate logs` shows a job's output, and `notify` reports failures"
_SETTINGS_WITHOUT_EFFECT = {
    "MAILTO": _NO_MAIL,
    "MAILFROM": _NO_MAIL,
    "RANDOM_DELAY": "jobs start on time. `slots` limits how many run at once",
}
_LOWEST_FIELD_VALUES = ("0", "0", "1", "1", "0")


class Conversion(NamedTuple):
    yaml: str
    jobs: dict[str, Any]  # the whole jobs file, as data
    notes: list[str]  # differences from the crontab; each is also a comment in `yaml`


def convert_crontab(data: bytes, system: bool) -> Conversion:
    """Return the conversion for this machine and the current user. A `system` crontab names a user on each line."""
    converter = _Converter()
    for line_number, text in enumerate(split_lines(data), start=1):
        with add_line_number_to_errors(line_number, text):
            converter.add_line(line_number, text, parse_line(text, system))
    return converter.build_conversion()


class _Converter:
    def __init__(self) -> None:
        self._users = {user.pw_name: user.pw_uid for user in pwd.getpwall()}
        self._env: dict[str, str] = {}
        self._names = JobNameGenerator()
        self._sections: list[Section] = []
        self._comments: list[str] = []  # since the last job
        self._notes: list[str] = []
        self._zone = self._machine_zone = self._find_machine_zone()

    def add_line(self, line_number: int, text: str, line: Comment | Setting | Entry) -> None:
        if not isinstance(line, Comment) and (artifact := find_invisible_character(text)):
            self._add_note(line_number, f"{artifact.message}, which neither cron nor a shell treats as a separator")
        if isinstance(line, Comment):
            self._comments.append(line.text)
        elif isinstance(line, Setting):
            self._add_setting(line_number, line)
        elif line.cron == "@reboot":
            self._add_note(
                line_number, f"omitted, as Tidegate runs nothing at boot. Keep it in cron: {text.expandtabs(1).strip()}"
            )
        else:
            self._add_entry(line_number, line)

    def build_conversion(self) -> Conversion:
        jobs = {section.name: section.job for section in self._sections if section.enabled}
        settings: dict[str, Any] = {"timezone": self._machine_zone}
        if shared := _extract_shared_env([section.job for section in self._sections]):
            settings["defaults"] = {"env": shared}
        header = ["# Imported from a crontab. Every job runs as the user who starts `tidegate serve`."]
        return Conversion(
            render_jobs_file(header, settings, self._sections, self._comments), settings | {"jobs": jobs}, self._notes
        )

    def _find_machine_zone(self) -> str:
        with suppress(LookupError, ValueError):  # conflicting or malformed settings
            if name := get_localzone_name():
                return name
        self._add_note(
            None, "cannot determine this machine's time zone, so `timezone` is UTC. Correct it if that is wrong"
        )
        return "UTC"

    def _add_note(self, line_number: int | None, text: str) -> None:
        self._notes.append(escape_unprintable(f"line {line_number}: {text}" if line_number else text))
        self._comments.append(f"# NOTE: {self._notes[-1]}")

    def _add_setting(self, line_number: int, setting: Setting) -> None:
        name, value = setting
        if name == "LOGNAME" or not re.match(ENV_NAME.json["pattern"], name):
            self._add_note(line_number, f"{name}={value} is omitted, as a job cannot set a variable of that name")
            return
        if name in _SETTINGS_WITHOUT_EFFECT:
            self._add_note(line_number, f"{name}={value} is only a variable now: {_SETTINGS_WITHOUT_EFFECT[name]}")
        if name == "CRON_TZ":
            self._zone = make_schedule(None, "day", value or self._machine_zone).timezone
            if self._zone != self._machine_zone:
                self._add_note(
                    line_number, f"CRON_TZ sets `timezone`, as in cronie. Debian's cron used {self._machine_zone}"
                )
        self._env[name] = value

    def _add_entry(self, line_number: int, entry: Entry) -> None:
        if entry.user is None:
            self._reject_user_as_command(entry.command)
        cron = _replace_random_values(entry.cron)
        if cron != entry.cron:
            self._add_note(line_number, f"the random time `{entry.cron}` is now always `{cron}`")
        enabled = _can_fire(cron, self._zone)
        if not enabled:
            self._add_note(line_number, f"commented out, as `{cron}` never fires")
        for difference in describe_differences(cron) if enabled else ():
            self._add_note(line_number, difference)
        if entry.mails_only_failures:
            self._add_note(line_number, f"-n is omitted: {_NO_MAIL}")
        if "\\\\" in entry.command:
            self._add_note(
                line_number, r"\\ is kept, as cronie keeps it. Debian's cron passed it to the shell as one backslash"
            )

        job: dict[str, Any] = {"cron": cron}
        if self._zone != self._machine_zone:
            job["timezone"] = self._zone
        if entry.user is None or self._users.get(entry.user) == os.geteuid():
            job |= _build_user_keys(entry, self._env)
        else:
            enabled = False
            job |= _build_sudo_keys(entry, entry.user, self._env)
            self._add_note(
                line_number, f"commented out, as it ran as {entry.user}. Enable it if sudo lets you be that user"
            )
        job |= {"catchup": "none", "parallel": True}
        self._sections.append(Section(self._comments, self._names.generate_name(entry.command), job, enabled))
        self._comments = []

    def _reject_user_as_command(self, command: str) -> None:
        first, *rest = command.split()
        # Some users share their name with a program, such as `mail` and `sync`.
        if rest and first in self._users and not shutil.which(first, path=self._env.get("PATH")):
            raise InputError(
                f"`{first}` is a user, so this looks like a system crontab; add --system. "
                "If it is a program, write its full path"
            )


def _replace_random_values(cron: str) -> str:
    """Return `cron` with each `a~b` replaced by its lowest value, which cronie could also have chosen at load."""
    fields = zip(cron.split(), _LOWEST_FIELD_VALUES, strict=False)
    return " ".join(re.sub(r"^(\w*)~\w*$", r"\1", field) or lowest for field, lowest in fields)


def _can_fire(cron: str, zone: str) -> bool:
    """Return False for a day that its month lacks, such as 31 February, which is a common way to disable a line."""
    try:
        make_schedule(cron, None, zone)
    except InputError as error:
        try:
            minute, hour, day, month, weekday = cron.split()
            make_schedule(f"{minute} {hour} {day} * {weekday}", None, zone)
            make_schedule(f"{minute} {hour} * {month} {weekday}", None, zone)
        except ValueError:
            raise error from None
        return False
    return True


def _build_user_keys(entry: Entry, env: dict[str, str]) -> dict[str, Any]:
    shell = env.get("SHELL") or _CRON_SHELL
    # The list form runs the command as cron does, without `-e -o pipefail`.
    keys: dict[str, Any] = {"run": entry.command, "shell": [shell, "-c"]}
    if entry.input_lines:
        keys = {"run": _build_shell_command(entry, [shell, "-c", entry.command]), "shell": [_CRON_SHELL, "-c"]}
    keys["cwd"] = env.get("HOME") or str(Path.home())
    if env:
        keys["env"] = {name: _escape_env_value(value) for name, value in env.items()}
    return keys


def _build_sudo_keys(entry: Entry, user: str, env: dict[str, str]) -> dict[str, Any]:
    """Return job keys that run the whole line as `user`, including its redirections and variables."""
    variables = ["env", *(f"{name}={value}" for name, value in env.items())] if env else []
    shell = [env.get("SHELL") or _CRON_SHELL, "-c", f"cd || exit; {entry.command}"]
    return {
        "run": _build_shell_command(entry, ["sudo", "-n", "-H", "-u", user, *variables, *shell]),
        "shell": [_CRON_SHELL, "-c"],
    }


def _build_shell_command(entry: Entry, arguments: list[str]) -> str:
    input_pipe = shlex.join(["printf", r"%s\n", *entry.input_lines]) + " | " if entry.input_lines else ""
    return input_pipe + shlex.join(arguments)


def _escape_env_value(value: str) -> str:
    """Cron expands nothing in a value, so escape references, a leading `~/` and template tags."""
    return re.sub(r"\{(?=[{%#])|^~(?=/)", r"{{ '\g<0>' }}", value.replace("$", "$$"))


def _extract_shared_env(jobs: list[dict[str, Any]]) -> dict[str, str]:
    """Remove and return the variables that all `jobs` share, if there are several jobs."""
    if len(jobs) < 2:
        return {}
    envs = [job.get("env", {}) for job in jobs]
    shared = {name: value for name, value in envs[0].items() if all(env.get(name) == value for env in envs)}
    for job, env in zip(jobs, envs, strict=True):
        job.pop("env", None)
        if job_env := {name: value for name, value in env.items() if name not in shared}:
            job["env"] = job_env
    return shared
