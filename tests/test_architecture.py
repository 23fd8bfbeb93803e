"""docs/architecture.md points only at code that exists."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
PAGE = (ROOT / "docs" / "architecture.md").read_text()


@pytest.mark.parametrize(("file", "name"), re.findall(r"`([\w/]+\.py)`: `(\w+)`", PAGE))
def test_a_step_is_where_the_page_says(file, name):
    assert re.search(rf"\b(def|class) {name}\b", (ROOT / "scheduler" / file).read_text())


def test_every_path_exists():
    paths = re.findall(r"`(\w+/[\w/]*(?:\.py)?)`", PAGE)
    assert paths
    assert [path for path in paths if not (ROOT / path).exists() and not (ROOT / "scheduler" / path).exists()] == []
