"""What later steps of a batch see of the outputs `INSTANCE:name`, which belong to one member."""

from collections.abc import Mapping, Sequence

from tidegate.scheduler.model.outputs import Outputs

type StepOutputs = dict[str, Outputs]  # by step name


def group_member_outputs(step_outputs: Mapping[str, Outputs]) -> dict[str, StepOutputs]:
    """Return the outputs that belong to one member, by instance ID and step, under their plain names."""
    grouped: dict[str, StepOutputs] = {}
    for step, outputs in step_outputs.items():
        for key, value in outputs.items():
            instance_id, _, name = key.rpartition(":")
            if instance_id:
                grouped.setdefault(instance_id, {}).setdefault(step, {})[name] = value
    return grouped


def list_member_views(step_outputs: Mapping[str, Outputs], instance_ids: Sequence[str]) -> list[StepOutputs]:
    """Return the outputs that apply to each of `instance_ids`. Its own override those of the whole run."""
    grouped = group_member_outputs(step_outputs)
    shared = {
        step: {key: value for key, value in outputs.items() if ":" not in key} for step, outputs in step_outputs.items()
    }
    return [
        shared | {step: shared[step] | own for step, own in grouped.get(instance_id, {}).items()}
        for instance_id in instance_ids
    ]


def add_common_outputs(step_outputs: StepOutputs, instance_ids: Sequence[str]) -> StepOutputs:
    """Return `step_outputs`, with the plain name of each output that has one value for all of `instance_ids`."""
    first, *others = list_member_views(step_outputs, instance_ids)
    return {
        step: outputs
        | {name: value for name, value in first[step].items() if all(view[step].get(name) == value for view in others)}
        for step, outputs in step_outputs.items()
    }
