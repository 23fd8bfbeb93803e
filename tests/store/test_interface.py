"""The rules of the store interface that apply to attributes, which import-linter cannot check."""

import ast
from pathlib import Path

import pytest

SCHEDULER = Path(__file__).parents[2] / "scheduler"


def find_attribute_uses(files, names):
    return [
        f"{file.relative_to(SCHEDULER)}:{node.lineno}"
        for file in files
        for node in ast.walk(ast.parse(file.read_text()))
        if isinstance(node, ast.Attribute) and node.attr in names
    ]


def test_only_the_store_uses_its_driver():
    store_files = set(SCHEDULER.glob("store/**/*.py"))
    assert find_attribute_uses(store_files, {"driver"})
    assert find_attribute_uses(set(SCHEDULER.rglob("*.py")) - store_files, {"driver"}) == []


@pytest.mark.parametrize("package", ["web", "cli"])
def test_a_user_interface_reaches_the_store_only_through_the_api_and_queries(package):
    files = list(SCHEDULER.glob(f"{package}/**/*.py"))
    assert files
    assert find_attribute_uses(files, {"get_store", "reader", "session"}) == []
