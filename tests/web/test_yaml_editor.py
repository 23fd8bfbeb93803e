"""A seeded property test of the YAML editor: the result has the expected entries, and untouched lines survive."""

import itertools
import random
import re

import pytest
import yaml

from tidegate.dependency.rule_syntax import format_hours, parse_hours
from tidegate.scheduler.operations.yaml_editor import edit_dependencies

HOUR_CHOICES = [1, 2, 3, 7, 9, 20]


class Document:
    """A random jobs file. Each line has a unique comment, and the paths of the values that are written on it."""

    def __init__(self, rng, entries):
        self.rng, self.lines, self.comment_numbers = rng, [], itertools.count()
        self.add_line("jobs:")
        self.add_line("  daily:")
        self.add_line("    depends_on:", [("list",)])
        if len(entries) == 1 and rng.random() < 0.5:
            self.add_entry(entries[0], 0, " " * rng.choice([5, 6, 8]), is_flow=False)
        elif rng.random() < 0.5:
            indent = " " * rng.choice([4, 6])
            for index, entry in enumerate(entries):
                self.add_entry(entry, index, indent + "- ", is_flow=False)
        else:
            self.add_line("      [")
            for index, entry in enumerate(entries):
                self.add_entry(entry, index, " " * 8, True, self.choose_comma(index, entries))
            self.add_line("      ]")
        self.add_line("    period: day")

    def choose_comma(self, index, items):
        return "," if index < len(items) - 1 or self.rng.random() < 0.5 else ""

    def add_line(self, text, paths=()):
        self.lines.append((f"{text}  # c{next(self.comment_numbers)}, - [x]", list(paths)))
        if self.rng.random() < 0.4:
            indent = " " * self.rng.randrange(10)
            # Between the lines of a value, a comment is removed with that value.
            self.lines.append((f"{indent}# c{next(self.comment_numbers)} - y,", [("after", *path) for path in paths]))

    def add_entry(self, entry, index, prefix, is_flow, comma=""):
        rng, indent = self.rng, " " * len(prefix)
        if rng.random() < 0.3:
            text = entry["job"] if len(entry) == 1 else yaml.safe_dump(entry, default_flow_style=True).strip()
            self.add_line(prefix + text + comma, [(index,)])
            return
        if is_flow:
            self.add_line(prefix + "{", [(index, "{")])
        keys = rng.sample(list(entry), len(entry))
        for position, key in enumerate(keys):
            start = prefix if position == 0 and not is_flow else indent
            key_comma = self.choose_comma(position, keys) if is_flow else ""
            if key != "hours" or rng.random() < 0.3:
                self.add_line(f"{start}{key}: {entry[key]}{key_comma}", [(index, key)])
                continue
            is_flow_list = is_flow or rng.random() < 0.5
            self.add_line(f"{start}hours:{' [' * is_flow_list}", [(index, key, "[")])
            for hour_index, hour in enumerate(entry[key]):
                text = f"{hour}{self.choose_comma(hour_index, entry[key])}" if is_flow_list else f"- {hour}"
                self.add_line(f"{indent}  {text}", [(index, key, hour)])
            if is_flow_list:
                self.add_line(f"{indent} ]{key_comma}", [(index, key, "]")])
        if is_flow:
            self.add_line(indent + "}" + comma, [(index, "}")])


def generate_entry(rng, job):
    keys = {"hours": sorted(rng.sample(HOUR_CHOICES, rng.randint(1, 4))), "need": rng.randint(2, 3), "over": "-1d"}
    return {"job": job} | {key: value for key, value in keys.items() if rng.random() < 0.5}


def normalize_entry(entry):
    entry = {"job": entry} if isinstance(entry, str) else dict(entry)
    return entry | ({"hours": list(parse_hours(list(map(str, entry["hours"]))))} if "hours" in entry else {})


def format_keys(entry, previous):
    texts = {key: format_hours(value) if key == "hours" else str(value) for key, value in entry.items()}
    return {key: texts.get(key) for key in previous | entry if entry.get(key) != previous.get(key)}


def is_touched(path, old_entries, new_entries):
    """Return whether the edit changes or removes the value at `path`."""
    is_comment_line = path[0] == "after"
    index, *keys = path[is_comment_line:]
    if index == "list":
        return not is_comment_line and not any(new_entries)
    old, new = old_entries[index], new_entries[index]
    if new is None or not keys:
        return (not is_comment_line or bool(keys)) and old != new
    if len(keys) == 1:
        return not is_comment_line and old.get(keys[0]) != new.get(keys[0])
    return "hours" not in new or (not is_comment_line and keys[1] in set(old["hours"]) - set(new["hours"]))


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_untouched_lines_survive_byte_for_byte(newline):
    for seed in range(400):
        rng = random.Random(seed)
        old = [generate_entry(rng, job) for job in "abcd"[: rng.randint(1, 4)]]
        new = [rng.choice([None, entry, generate_entry(rng, entry["job"])]) for entry in old]
        added = [generate_entry(rng, job) for job in "xy"[: rng.choice([0, 0, 1, 2])]]
        document = Document(rng, old)
        text = "".join(line + newline for line, _ in document.lines)
        changes = [entry and format_keys(entry, previous) for entry, previous in zip(new, old, strict=True)]
        result = edit_dependencies(text, "", "daily", changes, [format_keys(entry, {}) for entry in added])

        context = f"seed {seed}:\n{text}\n{result}"
        entries = yaml.load(result, yaml.CSafeLoader)["jobs"]["daily"]["depends_on"]
        entries = entries if isinstance(entries, list) else [entries]
        assert list(map(normalize_entry, entries)) == [*filter(None, new), *added], context
        result_lines = {match[0]: line for line in result.split(newline) if (match := re.search(r"# c\d+\b", line))}
        is_single = not re.search(r"^ *(- |\[ )", "\n".join(line for line, _ in document.lines[3:5]), re.MULTILINE)
        for line, paths in document.lines:
            result_line = result_lines.get(re.search(r"# c\d+\b", line)[0])
            if any(is_touched(path, old, new) for path in paths):
                if paths[0][0] not in ("list", "after") and new[paths[0][0]] is None:
                    assert result_line is None, f"{line!r} outlives its entry; {context}"
            elif is_single and (added or not any(new)):  # a single value becomes a list
                assert result_line is not None, f"{line!r} has lost its comment; {context}"
            else:  # the last item of a flow collection needs a comma before an added one
                assert result_line in (line, line.replace("  # c", ",  # c")), f"{line!r} has changed; {context}"
