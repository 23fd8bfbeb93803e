"""The oldest Python that a step's `python` may name."""

import shutil
from pathlib import Path

import pytest

OLDEST_VERSION = "3.8"


def find_oldest_python():
    """Return the path of a Python 3.8 from pyenv or `$PATH`, or skip the test."""
    candidates = [*Path.home().glob(f".pyenv/versions/{OLDEST_VERSION}.*/bin/python"), shutil.which("python3.8")]
    if candidates[0] is None:
        pytest.skip(f"Python {OLDEST_VERSION} is not installed: pyenv install {OLDEST_VERSION}")
    return str(Path(candidates[0]).resolve())
