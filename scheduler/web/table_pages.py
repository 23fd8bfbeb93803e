"""Splits the rows of a long table into pages."""

from collections.abc import Sequence
from typing import NamedTuple


class TablePage[Row](NamedTuple):
    rows: Sequence[Row]
    number: int
    page_count: int
    row_count: int  # of all pages


def select_page[Row](rows: Sequence[Row], number: int, page_size: int) -> TablePage[Row]:
    """Return page `number` of `rows`, counted from 1, or the last page if there are fewer."""
    page_count = max(1, -(-len(rows) // page_size))
    number = min(number, page_count)
    return TablePage(slice_page(rows, number, page_size)[0], number, page_count, len(rows))


def slice_page[Row](rows: Sequence[Row], number: int, page_size: int) -> tuple[Sequence[Row], bool]:
    """Return the rows of page `number`, which are none beyond the last page, and whether there is a next page."""
    return rows[(number - 1) * page_size : number * page_size], len(rows) > number * page_size
