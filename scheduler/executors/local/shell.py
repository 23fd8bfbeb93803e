"""The program and arguments that run a step's `run` value."""

import os
import re
import shutil
from functools import lru_cache
from typing import NamedTuple

from tidegate.scheduler.model.definitions import StepDefinition

_SHELLS_WITH_PIPEFAIL = re.compile(r"(ba|z|k|mk|ya)sh[\d.-]*")
_OTHER_POSIX_SHELLS = re.compile(r"(da|a|po|hu|ok)?sh")
# Without `command`, an unknown option would end the shell. It stays on the first line, so line numbers are unchanged.
_ENABLE_PIPEFAIL_IF_SUPPORTED = "command set -o pipefail 2>/dev/null || :; "


class Command(NamedTuple):
    """`program` is a path, or a name to find on the step's PATH. The path of a `script` follows the `arguments`."""

    program: str
    arguments: tuple[str, ...]
    script: str | None = None


def build_command(step: StepDefinition) -> Command:
    """Return the command for `step.run`, which is empty for a `call` step. Raise ValueError for an empty shebang."""
    text, shell = step.run, step.shell
    if not isinstance(text, str):
        return Command(text[0], text) if text else Command("", ())
    if isinstance(shell, tuple):
        return Command(shell[0], (*shell, text))
    if shell and step.verbatim:
        return Command(shell, (shell, "-c", text))
    if text.startswith("#!"):
        # As in the kernel, everything after the interpreter is one argument.
        if not (arguments := text[2:].partition("\n")[0].strip().split(maxsplit=1)):
            raise ValueError("the #! line names no interpreter")
        return Command(arguments[0], tuple(arguments), text)
    # The default is found on Tidegate's PATH, since a step may replace its own.
    program, name = (shell, shell) if shell else (_find_bash(), "bash")
    options, prefix = _get_strict_options(name)
    return Command(program, (name, *options, "-c", prefix + text))


@lru_cache(maxsize=1)
def _find_bash() -> str:
    return os.path.abspath(shutil.which("bash") or "/bin/bash")


@lru_cache(maxsize=256)
def _get_strict_options(shell: str) -> tuple[tuple[str, ...], str]:
    """Return the options, and the prefix of the command, that make `shell` stop at the first failure."""
    for path in (shell, os.path.realpath(shutil.which(shell) or shell)):
        if _SHELLS_WITH_PIPEFAIL.fullmatch(os.path.basename(path)):
            return ("-e", "-o", "pipefail"), ""
        if _OTHER_POSIX_SHELLS.fullmatch(os.path.basename(path)):
            return ("-e",), _ENABLE_PIPEFAIL_IF_SUPPORTED
    return (), ""
