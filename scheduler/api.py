"""The write operations, added to the queries. The command line, the web server and `import tidegate` share them."""

import copy
import getpass
import os
import shutil
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, Literal, Self, Unpack, cast

from tidegate.scheduler.model.formatting import format_job_names
from tidegate.scheduler.model.operation_options import (
    CancelOptions,
    DryRunOptions,
    ForgetOptions,
    JobActionOptions,
    MarkOptions,
    Names,
    ParamOptions,
    RangeOptions,
    ReasonOptions,
    RepairOptions,
    RerunOptions,
    ResumeOptions,
    RunOptions,
    SelectorOptions,
    TimeValue,
    clean_reason,
    validate_options,
)
from tidegate.scheduler.model.outcome_counts import Tally
from tidegate.scheduler.model.params import parse_params
from tidegate.scheduler.model.records import Request, RequestAction, RequestSpec
from tidegate.scheduler.model.users import NewUser, Role, User
from tidegate.scheduler.operations import maintenance, request_planner
from tidegate.scheduler.operations.request_builder import RangePlanner, build_request
from tidegate.scheduler.operations.request_remainder import inherit_options, plan_remainder
from tidegate.scheduler.operations.rewind_planner import RewoundJob, plan_rewind
from tidegate.scheduler.project.job_selection import get_named_jobs, resolve_jobs
from tidegate.scheduler.project.project import Project
from tidegate.scheduler.project.selection import Selection
from tidegate.scheduler.queries.request_preview import Plan
from tidegate.scheduler.queries.request_report import Report, build_report
from tidegate.scheduler.query_api import Queries, as_list, as_text, build_job_selection, build_selection
from tidegate.scheduler.remote.target import select_url
from tidegate.scheduler.runtime.request_submission import OnProgress, submit_request
from tidegate.signals.errors import InputError
from tidegate.signals.escaping import escape_unprintable
from tidegate.signals.schedule.time_parsing import parse_range
from tidegate.signals.time.zone_names import load_zone
lazy from tidegate.scheduler.operations import users
lazy from tidegate.scheduler.operations.abandon import abandon_attempts, build_attempt_filter
lazy from tidegate.scheduler.remote.http_client import ServiceClient
lazy from tidegate.scheduler.remote.method_calls import bind_remote_methods
lazy from tidegate.scheduler.runtime.isolated_run import IsolatedRun, OnOutput, run_isolated
lazy from tidegate.scheduler.runtime.service import Service


class Tidegate(Queries):
    """One project. Times are dates, or text as on the command line; `start` and `end` are `--from` and `--to`.

    `job` and `jobs` take one selector or a list of them, or else `all=True`, less any in `exclude`.
    Bad input raises `InputError` and changes nothing. A failed execution does not raise: see the `Report`. With
    `wait=False`, a method returns as soon as its request is stored.
    """

    def __init__(
        self,
        path: str | os.PathLike[str] | Project | None = None,
        *,
        actor: str | None = None,
        url: str | None = None,
        token: str | None = None,
    ) -> None:
        """Open the jobs file `path`, or send each call to the service at `url`, by default $TIDEGATE_URL."""
        if (url := select_url(url, has_path=path is not None)) is not None:
            if actor is not None:
                raise InputError("`actor` cannot be given with a URL: a service records the token's user")
            bind_remote_methods(self, ServiceClient(url, token), {"plan": Plan, "progress": Request})
        elif token is not None:
            raise InputError("`token` needs a `url` or $TIDEGATE_URL, and no `path`")
        else:
            super().__init__(path)
        self.actor = escape_unprintable(actor or _get_user_name())
        self.on_plan: Callable[[Plan], None] | None = None  # called before a request is submitted
        self.on_progress: OnProgress | None = None

    def copy_for_actor(self, actor: str) -> Self:
        """Return an object for the same open project whose operations are recorded under the name `actor`."""
        other = copy.copy(self)
        other.actor = escape_unprintable(actor)
        return other

    def run(
        self, job: Names = (), instance: TimeValue | None = None, *, wait: bool = True, **options: Unpack[RunOptions]
    ) -> Report:
        """Run one instance of each job, by default the latest whose window has ended, and return the report."""
        validate_options(RunOptions, options)
        upstream = options.get("upstream", False)
        return self._submit_ranges(
            "run",
            job,
            lambda snapshot, selected: request_planner.plan_run(snapshot, selected, as_text(instance), upstream),
            options,
            wait,
        )

    def test(
        self,
        job: str,
        instance: TimeValue | None = None,
        *,
        step: str | None = None,
        on_output: OnOutput | None = None,
        **options: Unpack[ParamOptions],
    ) -> IsolatedRun:
        """Run one instance in a temporary store and return the result, with its output unless `on_output` takes it."""
        validate_options(ParamOptions, options)
        params = parse_params(options.get("params") or {})
        return run_isolated(self.project, job, as_text(instance), step, on_output, params)

    def rerun(
        self, jobs: Names = (), instance: TimeValue | None = None, *, wait: bool = True, **options: Unpack[RerunOptions]
    ) -> Report:
        """Re-run `instance` or a range, by default the latest instance that is due, and return the report."""
        validate_options(RerunOptions, options)
        if request_id := options.get("rest_of"):
            with self.project.open_snapshot() as snapshot:
                request = snapshot.get_request(request_id)
            inherited = inherit_options(request, options, bool(jobs) or instance is not None)
            return self._submit_ranges(
                request.spec.action, (), lambda snapshot, _: plan_remainder(snapshot, request_id), inherited, wait
            )
        selection, only = _select_instances(instance, options), as_list(options.get("only", ()))
        upstream, downstream = options.get("upstream", False), options.get("downstream", False)
        return self._submit_ranges(
            "rerun",
            jobs,
            lambda snapshot, selected: request_planner.plan_rerun(
                snapshot, selected, selection, only, upstream, downstream
            ),
            options,
            wait,
        )

    def resume(
        self, job: Names = (), instance: TimeValue | None = None, *, wait: bool = True, **options: Unpack[ResumeOptions]
    ) -> Report:
        """Continue failed instances, by default all of the jobs', at their resume step, and return the report."""
        validate_options(ResumeOptions, options)
        selection = _select_instances(instance, options)
        return self._submit_ranges(
            "resume",
            job,
            lambda snapshot, selected: request_planner.plan_resume(snapshot, selected, selection),
            options,
            wait,
        )

    def repair(self, jobs: Names = (), *, wait: bool = True, **options: Unpack[RepairOptions]) -> Report:
        """Re-run the stale instances of `jobs`, by default all, whose inputs turn out changed. Return the report."""
        validate_options(RepairOptions, options)
        return self._submit_ranges(
            "rerun",
            jobs,
            lambda snapshot, selected: request_planner.plan_repair(snapshot, selected),
            {**options, "repair": True},
            wait,
        )

    def mark(
        self,
        result: Literal["ok", "failed"],
        jobs: Names = (),
        instance: TimeValue | None = None,
        *,
        wait: bool = True,
        **options: Unpack[MarkOptions],
    ) -> Report:
        """Set the selected signals to `result` without running anything, and return the report."""
        validate_options(MarkOptions, options)
        if result not in ("ok", "failed"):
            raise InputError(f"an instance is marked ok or failed, not {result!r}")
        selection, only = _select_instances(instance, options), as_list(options.get("only", ()))
        upstream = options.get("upstream", False)
        return self._submit_ranges(
            "mark ok" if result == "ok" else "mark failed",
            jobs,
            lambda snapshot, selected: request_planner.plan_mark(snapshot, selected, selection, upstream, only),
            options,
            wait,
        )

    def cancel(
        self, job: Names = (), instance: TimeValue | None = None, *, wait: bool = True, **options: Unpack[CancelOptions]
    ) -> int:
        """Cancel unfinished instances, by default all of the jobs', and return their count."""
        reason = _get_reason(options, CancelOptions)
        with self.project.open_snapshot() as snapshot:
            ranges = request_planner.plan_cancel(
                snapshot, build_job_selection(job, options), _select_instances(instance, options)
            )
        return (
            submit_request(self.project, RequestSpec("cancel", self.actor, tuple(ranges), reason=reason), wait).total
            if ranges
            else 0
        )

    def cancel_request(self, request: int, *, wait: bool = True, **options: Unpack[ReasonOptions]) -> int:
        """Cancel the unfinished instances of the request with the ID `request`, and return their count."""
        with self.project.open_snapshot() as snapshot:
            ranges = tuple(
                instance_range
                for instance_range in snapshot.get_request(request).spec.spans
                if instance_range.job in snapshot.jobs
            )
        spec = RequestSpec("cancel", self.actor, ranges, request=request, reason=_get_reason(options))
        return submit_request(self.project, spec, wait).total

    def abandon(
        self, job: Names | None = None, instance: TimeValue | None = None, **options: Unpack[JobActionOptions]
    ) -> int:
        """Stop waiting for attempts that another machine's scheduler started, by default all. Return their count."""
        reason = _get_reason(options, JobActionOptions)
        if job is None and instance is not None and not options.get("all"):
            raise InputError("`instance` needs a `job`")
        if job is None and instance is None and not options.get("exclude"):
            return abandon_attempts(self.project, lambda *_: True, self.actor, reason)
        with self.project.open_snapshot() as snapshot:
            selected = build_job_selection(job, options)
            names = resolve_jobs(snapshot, selected, default_all=job is None)
            is_selected = build_attempt_filter(snapshot, names, get_named_jobs(selected), as_text(instance))
        return abandon_attempts(self.project, is_selected, self.actor, reason)

    def pause(self, job: Names = (), **options: Unpack[JobActionOptions]) -> list[str]:
        """Stop firing the selected jobs and starting their scheduled runs, and return their names."""
        return self._set_paused("pause", job, options)

    def unpause(self, job: Names = (), **options: Unpack[JobActionOptions]) -> list[str]:
        """Fire the selected jobs again, and return their names. The fires that one missed follow its `catchup`."""
        return self._set_paused("unpause", job, options)

    def forget(self, job: Names = (), **options: Unpack[ForgetOptions]) -> list[str]:
        """Delete the selected jobs' signals, executions and logs, and return their names.

        A job that is still defined requires `force`.
        """
        reason = _get_reason(options, ForgetOptions)
        with self.project.open_snapshot() as snapshot:
            names = resolve_jobs(snapshot, build_job_selection(job, options), "removed")
            if not options.get("force") and (defined := [name for name in names if not snapshot.jobs[name].removed]):
                verb, pronoun, possessive = ("is", "it", "its") if len(defined) == 1 else ("are", "them", "their")
                raise InputError(
                    f"{format_job_names(defined)} {verb} still in the jobs file; remove {pronoun} first, "
                    f"or add --force to erase {possessive} history"
                )
            # A job's history may be all that prevents a rename, after which its log directory has the old name's logs.
            log_directories = [
                self.project.logs_dir / name
                for name in names
                if not (name in snapshot.definitions.jobs and snapshot.get_job(name).is_renamed_from(snapshot.jobs))
            ]
        if not options.get("dry_run"):
            self._submit_job_action("forget", names, reason)
            for directory in log_directories:
                shutil.rmtree(directory, ignore_errors=True)
        return names

    def rewind(self, **options: Unpack[DryRunOptions]) -> list[RewoundJob]:
        """Remove the windows that were fired or recorded while the clock was ahead, and return them by job."""
        reason = _get_reason(options, DryRunOptions)
        with self.project.open_snapshot() as snapshot:
            plan = plan_rewind(snapshot)
        if plan and not options.get("dry_run"):
            submit_request(self.project, RequestSpec("rewind", self.actor, tuple(plan), reason=reason), wait=True)
        return list(plan.values())

    def prune(self, before: TimeValue, **options: Unpack[ReasonOptions]) -> int:
        """Remove the executions that ended before `before`, with their logs, and return their count."""
        timestamp, _ = parse_range(str(before), load_zone(self.project.get_settings().timezone), time.time())
        return maintenance.prune_history(self.project, timestamp, self.actor, _get_reason(options))

    def add_user(self, name: str, role: Role = "viewer", **options: Unpack[ReasonOptions]) -> NewUser:
        """Add a user of the web page and the HTTP API, and return it with its token, which cannot be read again."""
        return users.add_user(self.project, name, role, self.actor, _get_reason(options))

    def list_users(self) -> list[User]:
        """Return all users, sorted by name."""
        return users.list_users(self.project)

    def remove_user(self, name: str, **options: Unpack[ReasonOptions]) -> None:
        """Remove a user. Its token and its sessions stop working at once."""
        users.remove_user(self.project, name, self.actor, _get_reason(options))

    def backup(self, target: str | os.PathLike[str]) -> None:
        """Write a consistent copy of the SQLite store to the file `target`."""
        maintenance.create_backup(self.project, Path(target))

    def serve(self, *, once: bool = False) -> Tally:
        """Run the scheduler in this thread, without the web server, and return the counts of its outcomes."""
        return Service(self.project, once).run()

    def _submit_ranges(
        self, action: RequestAction, jobs: Names, plan_ranges: RangePlanner, options: Mapping[str, Any], wait: bool
    ) -> Report:
        dry_run, selected = options.get("dry_run", False), build_job_selection(jobs, cast(SelectorOptions, options))
        spec, plan = build_request(self.project, action, self.actor, selected, plan_ranges, options)
        if self.on_plan:
            self.on_plan(plan)
        if dry_run or not spec.spans:
            return Report(plan=plan, state="planned" if dry_run else "done")
        started_at, other_outcomes = time.monotonic(), Tally()
        request = submit_request(self.project, spec, wait, self.on_progress, other_outcomes)
        return build_report(self.project, plan, request, time.monotonic() - started_at, other_outcomes)

    def _set_paused(self, action: RequestAction, jobs: Names, options: JobActionOptions) -> list[str]:
        reason = _get_reason(options, JobActionOptions)
        with self.project.open_snapshot() as snapshot:
            names = resolve_jobs(snapshot, build_job_selection(jobs, options), "current")
        self._submit_job_action(action, names, reason)
        return names

    def _submit_job_action(self, action: RequestAction, names: list[str], reason: str | None) -> None:
        job, jobs = (names[0], ()) if len(names) == 1 else (None, tuple(names))
        spec = RequestSpec(action, self.actor, job=job, jobs=jobs, reason=reason)
        submit_request(self.project, spec, wait=True)


def _select_instances(instance: TimeValue | None, options: RangeOptions) -> Selection:
    return build_selection(instance, options.get("start"), options.get("end"), options.get("data", False))


def _get_reason(options: ReasonOptions, declaration: type = ReasonOptions) -> str | None:
    validate_options(declaration, options)
    return clean_reason(options.get("reason"))


def _get_user_name() -> str:
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except KeyError, OSError:  # a container's user may have no name
        return f"user {os.getuid()}"
