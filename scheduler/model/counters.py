"""Arithmetic on `Counter` objects."""

from collections import Counter
from collections.abc import Iterable, Mapping


def sum_counts(all_counts: Iterable[Mapping[str, int]]) -> Counter[str]:
    """Return the total for each key of `all_counts`. Unlike `sum`, it does not copy the totals for each item."""
    totals: Counter[str] = Counter()
    for counts in all_counts:
        totals.update(counts)
    return totals
