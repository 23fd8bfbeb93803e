"""The order of a job's steps."""

from collections.abc import Mapping, Sequence
from heapq import heappop, heappush

from tidegate.signals.errors import InputError


class StepCycle(InputError):
    """Each of `steps` is after the next, and the last is after the first."""

    def __init__(self, steps: Sequence[str]) -> None:
        super().__init__(f"steps form a cycle: {' after '.join([*steps, steps[0]])}; remove one `after`")
        self.steps = list(steps)


def order_steps(after: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the step names in topological order. Among ready steps, the one declared first comes first."""
    names = list(after)
    followers: dict[str, list[int]] = {name: [] for name in names}
    for position, name in enumerate(names):
        for earlier in after[name]:
            if earlier not in followers:
                raise InputError(f"step {name!r} is after {earlier!r}, which is not a step of this job")
            followers[earlier].append(position)

    unmet = [len(after[name]) for name in names]
    ready = [position for position, count in enumerate(unmet) if not count]
    order = []
    while ready:
        name = names[heappop(ready)]
        order.append(name)
        for position in followers[name]:
            unmet[position] -= 1
            if not unmet[position]:
                heappush(ready, position)
    if len(order) < len(names):
        raise StepCycle(_find_cycle(after, set(order)))
    return order


def _find_cycle(after: Mapping[str, Sequence[str]], ordered: set[str]) -> list[str]:
    # Every unordered step follows another unordered step, so the traversal must revisit one.
    path: dict[str, int] = {}
    name = next(name for name in after if name not in ordered)
    while name not in path:
        path[name] = len(path)
        name = next(earlier for earlier in after[name] if earlier not in ordered)
    return list(path)[path[name] :]
