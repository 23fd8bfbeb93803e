"""The template variables with user-defined attributes, such as `steps`."""

from collections.abc import Mapping

from jinja2 import StrictUndefined

from tidegate.scheduler.model.outputs import Outputs

_STEPS_USAGE = "name one output, as in steps.extract.outputs.row_count"


class Namespace:
    """Unlike a dict, it has no method that would hide a step or an output named `items` or `keys`."""

    __iter__ = None  # or Python would iterate through `__getitem__` without end

    def __init__(self, values: Mapping[str, object], missing_message: str, usage: str = _STEPS_USAGE) -> None:
        self._values, self._missing_message, self._usage = values, missing_message, usage

    def __getitem__(self, name: str) -> object:
        if name in self._values:
            return self._values[name]
        return StrictUndefined(f"{self._missing_message} {name!r}")

    def __repr__(self) -> str:
        raise TypeError(self._usage)


class StepsVariable(Namespace):
    """Gives `steps.STEP.outputs.NAME` from the outputs of the steps that have succeeded."""

    def __init__(self, outputs_by_step: Mapping[str, Outputs]) -> None:
        super().__init__({}, "")
        self._outputs_by_step = outputs_by_step

    def __getitem__(self, name: str) -> object:
        outputs = Namespace(self._outputs_by_step.get(name, {}), f"the step {name!r} has set no output named")
        return Namespace({"outputs": outputs}, "a step has only `outputs`, not")
