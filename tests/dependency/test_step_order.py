import json
from pathlib import Path

import pytest

from tidegate.dependency.step_order import StepCycle, order_steps
from tidegate.signals.errors import InputError

CASES = json.loads((Path(__file__).parents[1] / "cases" / "steps.json").read_text())


@pytest.mark.parametrize("case", CASES, ids=lambda case: case["about"])
def test_cases(case):
    after = {step["name"]: step["after"] for step in case["steps"]}
    if case["state"] == "cycle":
        with pytest.raises(StepCycle):
            order_steps(after)
    else:
        started = list(dict.fromkeys(name for name, _ in case["trace"]))
        assert order_steps(after)[: len(started)] == started


@pytest.mark.parametrize(
    ("after", "cycle"),
    [
        ({"a": ["a"]}, ["a"]),
        ({"tail": ["a"], "load": [], "a": ["load", "c"], "b": ["a"], "c": ["b"]}, ["a", "c", "b"]),
    ],
)
def test_a_cycle_names_exactly_its_steps(after, cycle):
    with pytest.raises(StepCycle, match=" after ".join(cycle)) as raised:
        order_steps(after)
    assert raised.value.steps == cycle


def test_a_step_may_be_named_twice_in_after():
    assert order_steps({"b": ["a", "a"], "a": []}) == ["a", "b"]


def test_an_unknown_step():
    with pytest.raises(InputError, match="'nope'"):
        order_steps({"a": ["nope"]})


def test_a_chain_of_the_greatest_length():
    names = [str(number) for number in range(100_000)]
    after = {name: [str(int(name) + 1)] for name in names} | {names[-1]: []}
    assert order_steps(after) == names[::-1]
