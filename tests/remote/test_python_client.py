"""`Tidegate(url=...)` returns and raises what a local one does."""

from datetime import date, datetime

import pytest

from tidegate import InputError, Plan, Report, Tidegate

CALLS = {
    "check": lambda api: api.check(strict=True),
    "diff": lambda api: api.diff(),
    "jobs": lambda api: api.jobs({"*"}, exclude=("daily",)),
    "status": lambda api: api.status(["hourly", "broken"], date(2026, 3, 1), datetime(2026, 3, 2), state="ok,failed"),
    "show": lambda api: api.show("broken", 20260301),
    "why": lambda api: api.why("daily", "20260302"),
    "deps": lambda api: api.deps("daily", instance="20260302"),
    "schedule": lambda api: api.schedule("daily", "2026-03-01", "2026-03-03"),
    "logs": lambda api: list(api.logs("hourly", "2026030107")),
    "audit": lambda api: api.audit(limit=3),
    "simulate": lambda api: api.simulate("2026-03-01", rerun="hourly:2026-02-01..2026-02-01"),
    "rerun": lambda api: api.rerun("daily", "20260302", upstream=True, dry_run=True, params={"limit": 5}),
    "rewind": lambda api: api.rewind(dry_run=True),
    "list_users": lambda api: api.list_users(),
}


@pytest.fixture
def apis(service, monkeypatch):
    monkeypatch.chdir(service.project.directory)
    with service.project.open_api() as local:
        monkeypatch.setenv("TIDEGATE_URL", service.url)
        with Tidegate(token=service.tokens["admin"]) as remote:
            monkeypatch.setattr(local.project, "command_options", [])
            yield local, remote


@pytest.mark.parametrize("name", CALLS)
def test_results_are_equal(apis, name):
    local, remote = apis
    assert CALLS[name](remote) == CALLS[name](local)


@pytest.mark.parametrize(
    "call",
    [
        lambda api: api.show("dialy", "20260301"),
        lambda api: list(api.logs("hourly", "2026030107", step="missing")),
        lambda api: api.rerun("daily", max_parallel=0),
        lambda api: api.mark("fine", "daily"),
        lambda api: api.rerun("daily", dryrun=True),
        lambda api: api.show("daily"),
    ],
)
def test_exceptions_have_the_same_type(apis, call):
    local, remote = apis
    with pytest.raises((InputError, TypeError)) as local_error:
        call(local)
    with pytest.raises(local_error.type) as remote_error:
        call(remote)
    assert local_error.type is TypeError or str(remote_error.value) == str(local_error.value)


def test_a_request_reports_its_plan_and_progress(service):
    plans, progress = [], []
    with Tidegate(url=service.url, token=service.tokens["operator"]) as api:
        api.on_plan, api.on_progress = plans.append, progress.append
        report = api.rerun("broken", date(2025, 3, 1), reason="from Python")
    assert (type(report), report.failed, report.exit_code) == (Report, 1, 1)
    assert report.causes[0].words == ["resume", "broken", "20250301"]
    assert report.causes[0].command.startswith(f"tidegate --url {service.url} resume")
    assert ([type(plan) for plan in plans], progress[-1].spec.actor) == ([Plan], "the-operator")


def test_invalid_use_is_refused(service, tmp_path):
    api = Tidegate(url=service.url, token=service.tokens["admin"])
    for call, message in (
        (lambda: api.backup(tmp_path / "copy.db"), "only on a local project"),
        (lambda: api.rerun("daily", reverse=["yes"]), "`reverse` must be bool"),
        (lambda: Tidegate(service.project.path, url=service.url), "give only one"),
        (lambda: Tidegate(url=service.url, token="x", actor="other"), "records the token's user"),
        (lambda: Tidegate(service.project.path, token="x"), "needs a `url`"),
        (lambda: Tidegate(url=service.url, token="wrong").jobs(), "rejected the token"),
    ):
        with pytest.raises(InputError, match=message):
            call()
