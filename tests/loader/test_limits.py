"""Oversized and malformed input is reported as an error."""

import gc
import random
import re

import pytest

from tests.loader.projects import NOW, ROOT, get_only_error, load_project
from tidegate.scheduler.loader.limits import MAX_BYTES
from tidegate.scheduler.loader.project_loader import load_definitions


def build_nested_aliases(first, wrapper, levels):
    return f"x-0: &a0 {first}\n" + "".join(
        f"x-{n + 1}: &a{n + 1} {wrapper.replace('*', f'*a{n}')}\n" for n in range(levels)
    )


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("jobs: " + "[" * 200_000, "nested deeper"),
        ("jobs: " + "{a: " * 100 + "}" * 100, "nested deeper"),
        ("- " * 200_000, "nested deeper"),
        (build_nested_aliases("[a]", "[*, *, *, *, *]", 40), "aliases expanded"),
        (build_nested_aliases("{a: b}", "{<<: [*, *]}", 30), "aliases expanded"),
        (build_nested_aliases("{a: b}", "{<<: *}", 5000), "nested deeper"),
        (build_nested_aliases("a" * 1_000_000, "[*, *, *, *, *]", 5), "aliases expanded"),
        ("jobs: &a {a: *a}", "contains it"),
        ("jobs: {a: &a {<<: *a}}", "contains it"),
        ("jobs:\n" + "".join(f" j{n}:\n" for n in range(100_001)), "100,000 jobs"),
        ("x-s: &s {name: a}\njobs: {a: {steps: [" + "*s," * 100_001 + "]}}", "100,000 jobs, steps"),
        (
            "jobs: {a: {period: day, env: {A: " + "a" * 10**6 + "}, steps: [" + "{name: a}," * 1000 + "]}}",
            "inherit more",
        ),
        ("include: " + "a*/" * 2000, "too complex"),
    ],
    ids=lambda value: value[:24],
)
def test_input_above_a_limit_is_rejected(tmp_path, text, expected):
    definitions = load_project(tmp_path, text.encode())
    assert expected in get_only_error(definitions).message
    assert definitions.settings is None
    assert gc.isenabled()


def test_the_size_limit_covers_all_files(tmp_path):
    with (tmp_path / "big.yaml").open("wb") as file:
        file.truncate(MAX_BYTES)
    definitions = load_project(tmp_path, "include: big.yaml\njobs: {a: {period: day, run: x}}")
    assert "64 MB" in get_only_error(definitions).message
    assert list(definitions.jobs) == ["a"]


def test_the_job_limit_covers_all_files(tmp_path):
    large_file = "jobs:\n" + "".join(f" j{n}:\n" for n in range(100_000))
    definitions = load_project(
        tmp_path, "include: many.yaml\njobs: {a: {period: day, run: x}}", {"many.yaml": large_file.encode()}
    )
    assert "100,000 jobs" in get_only_error(definitions).message
    assert list(definitions.jobs) == ["a"]


def test_every_invalid_job_is_reported_however_many_errors_there_are(tmp_path):
    definitions = load_project(tmp_path, "jobs:\n" + "".join(f" j{n}: {{}}\n" for n in range(6000)))
    assert len({problem.job for problem in definitions.errors}) == 6000
    assert len(definitions.errors) < 2 * 6000


def test_mutated_files_never_raise(tmp_path):
    sample = re.search(r"```yaml\n(.*?)```", (ROOT / "docs" / "jobs-file.md").read_text(), re.DOTALL)[1]
    tokens = re.findall(r"[\w./]+|\s+|.", sample)
    words = [index for index, token in enumerate(tokens) if token[0].isalnum()]
    unusual_tokens = [
        "[]",
        "{}",
        "null",
        "''",
        "&a x",
        "*a",
        "<<",
        "!",
        "-1",
        "1e999",
        "9" * 50,
        '"\\e"',
        "[[a]]",
        "\t",
        "\0",
        "٣",
    ]
    rng = random.Random(1)
    path = tmp_path / "tidegate.yaml"
    outcomes = set()
    for _ in range(1000):
        mutated = list(tokens)
        for index in rng.sample(words, rng.randint(1, 3)):
            mutated[index] = rng.choice(unusual_tokens) if rng.random() < 0.5 else tokens[rng.choice(words)]
        path.write_text("".join(mutated))
        definitions = load_definitions(path, NOW)
        assert all(problem.message.isprintable() and problem.line > 0 for problem in definitions.problems)
        if definitions.settings:
            assert definitions.locations.keys() - definitions.jobs.keys() == {error.job for error in definitions.errors}
        outcomes.add((bool(definitions.settings), bool(definitions.errors)))
    assert outcomes == {(True, False), (True, True), (False, True)}
