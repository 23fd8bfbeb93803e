"""The text and the table that the terminal summary and the HTML report share."""

from tidegate.scheduler.model.formatting import format_count, format_counts
from tidegate.scheduler.simulation.results import CHAIN_END, Blocked, Miss, Simulation
from tidegate.signals.time.durations import format_duration

TABLE_HEADERS = ("job", "instances", "takes", "from", "done within", "last finish", "trouble")
_MAX_LISTED_NAMES = 5


def format_short_time(iso: str) -> str:
    """Return the ISO 8601 time `iso` without its offset, and without its seconds if they are zero."""
    return iso[:19].replace("T", " ").removesuffix(":00")


def format_headline(simulation: Simulation) -> str:
    """Return one line with the instance count, the time range and the peak slot usage."""
    instances, slots = format_count(len(simulation.instances), "instance"), format_count(simulation.slots, "slot")
    return (
        f"{instances} from {format_short_time(simulation.start)} to {format_short_time(simulation.end)} "
        f"({simulation.timezone}), on at most {simulation.peak_slots:,} of {slots}"
    )


def build_table_rows(simulation: Simulation) -> list[list[str]]:
    """Return one row for each job, with the columns of `TABLE_HEADERS`."""
    rows = []
    for job in simulation.jobs:
        problem_counts = {"past deadline": job.missed, "not OK": job.failed, "blocked": job.unfinished}
        rows.append(
            [
                job.job,
                f"{job.instances:,} in {format_count(job.runs, 'run')}" if job.is_batched else f"{job.instances:,}",
                format_duration(job.duration_seconds),
                job.duration_source,
                "-" if job.slowest_seconds is None else format_duration(job.slowest_seconds),
                "-" if job.finished_at is None else format_short_time(job.finished_at),
                format_counts(problem_counts.items()),
            ]
        )
    return rows


def format_deadline_summary(simulation: Simulation) -> str:
    """Return one line that counts the missed deadlines of `simulation`."""
    total = sum(instance.deadline_at is not None for instance in simulation.instances)
    if not total:
        return "No instance has a deadline"
    return f"Deadlines missed: {len(simulation.misses):,} of {total:,}"


def format_miss(miss: Miss) -> str:
    """Return a sentence that says by how much `miss` exceeds its deadline."""
    outcome = "is not OK by" if miss.late_seconds is None else f"ends {format_duration(miss.late_seconds)} after"
    return f"{miss.job} {miss.instance} {outcome} its deadline, {format_short_time(miss.deadline_at)}"


def format_critical_path(miss: Miss) -> list[str]:
    """Return one line for each delay that led to `miss`, marking the delay at fault."""
    lines = [
        f"{'after ' if index else ''}{delay}{'  <- at fault' if delay == miss.at_fault and miss.chain[1:] else ''}"
        for index, delay in enumerate(miss.chain)
    ]
    if miss.omitted:
        fault_note = "" if miss.at_fault in miss.chain else f", among them {miss.at_fault}  <- at fault"
        lines.insert(CHAIN_END, f"after {miss.omitted:,} more{fault_note}")
    return lines


def format_blocked(group: Blocked) -> str:
    """Return a sentence that names the instances in `group` and their cause."""
    cause = f"{group.cause.job} {group.cause.instance}, which {group.cause.detail}"
    if group.instances == 1:
        return f"{group.job} {group.first} needs {cause}"
    return f"{group.job} {group.first} to {group.last} ({group.instances:,}): the first needs {cause}"


def format_assumption(assumption: str, jobs: list[str]) -> str:
    """Return `assumption`, followed by a truncated list of the `jobs` that it applies to."""
    suffix = f" and {len(jobs) - _MAX_LISTED_NAMES:,} more" if len(jobs) > _MAX_LISTED_NAMES else ""
    return f"{assumption}: {', '.join(jobs[:_MAX_LISTED_NAMES])}{suffix}"
