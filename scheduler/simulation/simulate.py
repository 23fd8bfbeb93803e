"""Runs a scenario, and searches for the minimum slot count."""

from collections.abc import Callable

from tidegate.scheduler.simulation.result_builder import ResultBuilder
from tidegate.scheduler.simulation.results import Simulation
from tidegate.scheduler.simulation.scenario import Scenario
from tidegate.scheduler.simulation.simulator import Simulator

_MAX_SLOTS = 1_000_000


def run_simulation(scenario: Scenario) -> Simulation:
    """Simulate `scenario`, and return the results."""
    simulator = Simulator(scenario)
    simulator.run()
    return ResultBuilder(simulator).build_simulation()


def search_fewest_slots(build_scenario: Callable[[int], Scenario]) -> int | None:
    """Return a slot count that meets every deadline where one fewer does not, or None if no count does."""

    def meets_deadlines(slots: int) -> bool:
        return not run_simulation(build_scenario(slots)).misses

    if not meets_deadlines(_MAX_SLOTS):
        return None
    low, high = 0, 1
    while high < _MAX_SLOTS and not meets_deadlines(high):
        low, high = high, min(2 * high, _MAX_SLOTS)
    while high - low > 1:
        middle = (low + high) // 2
        low, high = (low, middle) if meets_deadlines(middle) else (middle, high)
    return high
