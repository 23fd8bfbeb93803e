"""Builds the specification and the environment of an attempt or a condition check."""

import json
from functools import partial
from hashlib import blake2b

from tidegate.scheduler.model.attempts import AttemptSpec
from tidegate.scheduler.model.batches import UNAVAILABLE_VALUE, UNAVAILABLE_VARIABLES
from tidegate.scheduler.model.changes import CheckCondition, StartAttempt
from tidegate.scheduler.model.member_outputs import add_common_outputs, group_member_outputs
from tidegate.scheduler.model.params import Params, resolve_params
from tidegate.scheduler.model.records import Attempt
from tidegate.scheduler.model.secrets import HIDDEN_VARIABLES
from tidegate.scheduler.model.variables import render_expandable
from tidegate.scheduler.templates.rendering import render_instance_template
from tidegate.signals.priority import get_priority_kind
from tidegate.signals.signal import format_execute_id


def build_log_path(instance_id: str, attempt: Attempt) -> str:
    """Return the path within the logs directory. The loader rejects any name that could escape it."""
    return f"{attempt.started_as or attempt.job_id}/{instance_id}/{attempt.log_name}"


def build_instance_env(action: StartAttempt | CheckCondition) -> dict[str, str]:
    """Return the `TG_` variables that describe the execution and its instance."""
    execution, instance = action.execution, action.instance
    format_iso = action.timeline.get_offsets_at(instance.boundary).format_iso
    window_start = format_iso(instance.window_start)
    env = {
        "TG_JOB": execution.job_id,
        "TG_INSTANCE": instance.id,
        "TG_EXECUTE_ID": format_execute_id(execution.job_id, instance.id, execution.number),
        "TG_KIND": get_priority_kind(execution.priority),
        "TG_FIRES_AT": format_iso(instance.fires_at),
        "TG_WINDOW_START": window_start,
        "TG_WINDOW_END": format_iso(instance.boundary),
        "TG_WINDOW_DATE": window_start[:10],
    }
    if matrix := action.matrix:
        env["TG_MATRIX"] = json.dumps(matrix)
        env |= {f"TG_MATRIX_{dimension.upper()}": value for dimension, value in matrix.items()}
    return env


def build_params_env(params: Params) -> dict[str, str]:
    """Return a `TG_PARAM_` variable for each of `params`."""
    return {f"TG_PARAM_{name.upper()}": value for name, value in params.items()}


def build_attempt_spec(start: StartAttempt, hidden_variables: str = "") -> AttemptSpec:
    """Return the specification of `start`. Raise InputError if an `env` template fails for its instance."""
    job, graph, step = start.execution.job_id, start.graph, start.step
    old_name, _, origin = start.origin.rpartition(" ")  # a rename prefixes it with the old job name
    instance, members = start.instance, start.members
    id_range = instance.id if len(members) < 2 else f"{instance.id}..{members[-1].id}"  # a batch has no gaps
    identity = f"{old_name or job} {id_range} {origin} {graph.fingerprints[start.index]}"
    env = build_instance_env(start)
    outputs = start.outputs
    if graph.is_batched:
        instance = members[-1]._replace(window_start=instance.window_start, id=UNAVAILABLE_VALUE)
        env |= _build_batch_env(start)
        outputs = add_common_outputs(outputs, [member.id for member in members]) if outputs else outputs
    env["TG_STEP"] = step.name
    env["TG_ATTEMPT"] = str(start.attempt.attempt)
    env["TG_IDEMPOTENCY_KEY"] = blake2b(identity.encode(), digest_size=16).hexdigest()
    if hidden_variables:
        env[HIDDEN_VARIABLES] = hidden_variables
    if step.call and outputs:
        env["TG_OUTPUTS"] = json.dumps(outputs)  # for the context; the call host does not export it
    if params := resolve_params(graph.job.params, start.execution.params):
        env |= build_params_env(params)
        if step.call:
            env["TG_PARAMS"] = json.dumps(params)  # for the context, like `TG_OUTPUTS`
    if step.env:
        render_template = partial(
            render_instance_template,
            job=job,
            instance=instance,
            timeline=start.timeline,
            outputs=outputs,
            matrix=start.matrix,
            params=params,
        )
        expanded_names = set(step.list_expanded_names())
        for name, value in step.env.items():
            env[name] = render_expandable(value, render_template) if name in expanded_names else render_template(value)
    log_path = build_log_path(start.instance.id, start.attempt)
    return AttemptSpec(start.key, step, env, log_path, start.attempt.location or "")


def _build_batch_env(start: StartAttempt) -> dict[str, str]:
    """`TG_INSTANCES_FILE` holds the content, which the machine that runs the step writes to a file."""
    lines, member_outputs = [], group_member_outputs(start.outputs)
    for member in start.members:
        window_start, window_end = start.timeline.format_window(member.window_start, member.boundary)
        fields = f'"instance":"{member.id}","window_start":"{window_start}","window_end":"{window_end}"'
        if member_outputs:
            fields += f',"outputs":{json.dumps(member_outputs.get(member.id, {}), separators=(",", ":"))}'
        lines.append(f"{{{fields}}}\n")
    unavailable = dict.fromkeys(UNAVAILABLE_VARIABLES, UNAVAILABLE_VALUE)
    return unavailable | {"TG_WINDOW_END": window_end, "TG_INSTANCES_FILE": "".join(lines)}
