"""Events that submit a request."""

from contextlib import suppress

from tests.engine.events import Event
from tidegate.scheduler.model.job_selectors import JobSelection
from tidegate.scheduler.model.records import RequestSpec
from tidegate.scheduler.operations import request_planner
from tidegate.scheduler.project.selection import Selection
from tidegate.signals.errors import InputError
from tidegate.signals.time.zone_offsets import get_zone_offsets

ACTION_WEIGHTS = {"rerun": 6, "repair": 2, "run": 2, "resume": 2, "mark ok": 1, "mark failed": 1}


def sample_job(harness):
    return harness.rng.choice(list(harness.definitions.jobs))


def sample_range(harness):
    format_iso = get_zone_offsets(next(iter(harness.engine.jobs.values())).timeline.zone).format_iso
    range_end = int(harness.now) - harness.rng.randrange(4 * 3600)
    return Selection(None, format_iso(range_end - harness.rng.randrange(10 * 3600)), format_iso(range_end))


class Submit(Event):
    """A request that acquires signals. One that the planner refuses changes nothing."""

    weight = 4
    action: str
    job: str
    selection: Selection = Selection()
    upstream: bool = False
    downstream: bool = False
    ignore_deps: bool = False
    reverse: bool = False
    max_parallel: int | None = None
    from_step: str | None = None

    @classmethod
    def generate(cls, harness):
        rng = harness.rng
        (action,) = rng.choices(list(ACTION_WEIGHTS), list(ACTION_WEIGHTS.values()))
        has_range = action.startswith("mark") or (action == "rerun" and rng.random() < 0.67)
        return cls(
            action,
            sample_job(harness),
            sample_range(harness) if has_range else Selection(),
            upstream=rng.random() < 0.3,
            downstream=rng.random() < 0.3,
            ignore_deps=rng.random() < 0.1,
            reverse=rng.random() < 0.3,
            max_parallel=1 if rng.random() < 0.3 else None,
            from_step=rng.choice([None, None, "a", "b"]) if action == "resume" else None,
        )

    def apply(self, harness):
        with suppress(InputError):
            action = "rerun" if self.action == "repair" else self.action
            options = {"ignore_deps": self.ignore_deps, "reverse": self.reverse, "max_parallel": self.max_parallel}
            options["repair"] = self.action == "repair"
            options["from_step"] = self.from_step
            harness.submit_request(
                RequestSpec(action, "test", tuple(self._plan_spans(harness.open_snapshot())), **options)
            )

    def _plan_spans(self, snapshot):
        match self.action:
            case "rerun":
                return request_planner.plan_rerun(
                    snapshot, JobSelection((self.job,)), self.selection, [], self.upstream, self.downstream
                )
            case "repair":
                return request_planner.plan_repair(snapshot, JobSelection())
            case "run":
                return request_planner.plan_run(
                    snapshot, JobSelection((self.job,)), self.selection.instance, self.upstream
                )
            case "resume":
                return request_planner.plan_resume(snapshot, JobSelection((self.job,)), self.selection)
        return request_planner.plan_mark(snapshot, JobSelection((self.job,)), self.selection, self.upstream)


class CancelRange(Event):
    weight = 0.6
    job: str
    selection: Selection = Selection()

    @classmethod
    def generate(cls, harness):
        return cls(sample_job(harness), sample_range(harness))

    def apply(self, harness):
        harness.submit_request(
            RequestSpec(
                "cancel",
                "test",
                tuple(request_planner.plan_cancel(harness.open_snapshot(), JobSelection((self.job,)), self.selection)),
            )
        )


class CancelRequest(Event):
    weight = 0.5
    request_id: int

    @classmethod
    def generate(cls, harness):
        request_ids = list(harness.engine._state.requests)
        return cls(harness.rng.choice(request_ids)) if request_ids else None

    def apply(self, harness):
        spans = harness.reader.read_request(self.request_id).spec.spans
        harness.submit_request(RequestSpec("cancel", "test", spans, request=self.request_id))


class SetPaused(Event):
    weight = 0.5
    job: str
    paused: bool = True

    @classmethod
    def generate(cls, harness):
        return cls(sample_job(harness), harness.rng.random() < 0.33)

    def apply(self, harness):
        harness.submit_request(RequestSpec("pause" if self.paused else "unpause", "test", job=self.job))
