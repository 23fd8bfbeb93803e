"""Instance counts by outcome, and the resulting exit code."""

from msgspec import Struct


class Tally(Struct):
    ok: int = 0
    failed: int = 0  # includes cancelled
    superseded: int = 0  # includes discarded
    blocked: int = 0

    @property
    def exit_code(self) -> int:
        return 1 if self.failed else 3 if self.superseded or self.blocked else 0
