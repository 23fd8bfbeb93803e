"""Derives the previous name of a job in a group or a matrix from the `renamed_from` keys that apply to it."""

from tidegate.scheduler.loader.job_declarations import ExpandedJob, JobDeclaration


def list_previous_names(declaration: JobDeclaration, job: ExpandedJob) -> list[str]:
    """Return the names that `job` may have had, with the nearest first. Only the store can tell which it had.

    `renamed_from` replaces the group's name on a group, and the job's name on a job. On a matrix value it replaces
    that value too, or else only that value. In a group, a job's `renamed_from` is a sibling's or else a full name.
    """
    group = declaration.group
    old_group = group.fields.values.get("renamed_from") if group else None
    old_job = declaration.fields.values.get("renamed_from") if declaration.fields else None
    renamed_keys = [keys for keys in job.value_keys if keys.fields.values.get("renamed_from")]
    if not (old_group or old_job or renamed_keys):
        return []
    old_values = {keys.dimension: keys.fields.values["renamed_from"] for keys in renamed_keys}
    names_by_level = {"group": old_group, "job": old_job}
    for keys in renamed_keys:
        names_by_level["group" if keys.level == "group" else "job"] = keys.fields.values["renamed_from"]
    kept_values = [value for dimension, value in job.matrix.items() if dimension not in old_values]
    names = [".".join((name, *kept_values)) for name in _list_base_names(declaration, *names_by_level.values())]
    if old_values:
        base_names = _list_base_names(declaration, old_group, old_job) or [declaration.base_name]
        names += [".".join((name, *(job.matrix | old_values).values())) for name in base_names]
    names = list(dict.fromkeys(names))
    return [name for name in names if name != job.name] or names


def _list_base_names(declaration: JobDeclaration, old_group: str | None, old_job: str | None) -> list[str]:
    if declaration.group is None:
        return [old_job.removeprefix("/")] if old_job else []
    base_names, group_name = [], declaration.group.scope.name
    old_group = old_group and old_group.removeprefix("/")
    if old_job and old_job.startswith(("/", f"{group_name}.")):
        base_names = [old_job.removeprefix("/")]
    elif old_job:
        base_names = [f"{old_group or group_name}.{old_job}", f"{group_name}.{old_job}", old_job]
    if old_group:
        base_names.append(old_group + declaration.base_name.removeprefix(group_name))
    return base_names
