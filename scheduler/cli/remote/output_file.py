"""The parameter type of a file that a command writes. It is always written on the client's machine."""

from pathlib import Path
from typing import Any

import click


class OutputFile(click.Path):
    """A `Path` in an existing directory. A remote command may only call its `write_text`."""

    def __init__(self) -> None:
        super().__init__(dir_okay=False, path_type=Path)

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        path: Any = super().convert(value, param, ctx)
        if not path.parent.is_dir():
            self.fail(f"there is no directory {path.parent}", param, ctx)
        return path
