"""Derives readable job names from commands, by a heuristic."""

import re
import unicodedata
from collections import Counter
from pathlib import PurePosixPath

_MAX_BYTES = 60
_SETUP_COMMANDS = {"cd", "test", "[", "[[", ".", "source", "export", "set", "umask", "sleep", "command", "if"}
_LAUNCHERS = re.compile(
    r"(ba|da|z)?sh|(python|php|perl|ruby|node)[\d.]*|run-parts|then|exec|env|sudo|nohup|(io)?nice|time(out)?|flock|chronic"
)
_LAUNCHER_ARGUMENT = re.compile(r"-.*|\w+=.*|\d+[smhd]?|.*\.(lock|lockfile|pid)")
_SUBCOMMAND = re.compile(r"[a-z][a-z_:-]+")


class JobNameGenerator:
    """Generates unique job names."""

    def __init__(self) -> None:
        self._used_names: set[str] = set()
        self._suffix_counts: Counter[str] = Counter()

    def generate_name(self, command: str) -> str:
        """Return a name for `command` that no earlier call returned."""
        words = "-".join(re.findall(r"\w+", unicodedata.normalize("NFC", _extract_program_name(command).lower())))
        name = base = words.encode()[:_MAX_BYTES].decode(errors="ignore").strip("-_") or "job"
        while name in self._used_names:
            self._suffix_counts[base] += 1
            name = f"{base}-{self._suffix_counts[base] + 1}"
        self._used_names.add(name)
        return name


def _extract_program_name(command: str) -> str:
    """Return the first program that is not a setup command or a launcher, with any subcommand."""
    for part in re.split(r"[;&|]", command):
        words = re.findall(r"""[^\s"'(){}]+""", re.split("[<>]", part)[0])
        if not words or words[0] in _SETUP_COMMANDS:
            continue
        for word, next_word in zip(words, [*words[1:], ""], strict=True):
            path = PurePosixPath(word)
            if not _LAUNCHERS.fullmatch(path.name) and not _LAUNCHER_ARGUMENT.fullmatch(word):
                program = re.sub(r"\.[a-z]{1,4}$", "", path.name)
                return f"{program} {next_word}" if _SUBCOMMAND.fullmatch(next_word) else program
    return ""
