"""A jobs file, a state directory and a store belong together, and any other pairing is refused."""

import fcntl
import json
import os
import shlex
import shutil
import sys

import psycopg
import pytest

from tests.polling import wait_until
from tests.project_fixture import RECORDING_STEP, ProjectFixture
from tests.web.web_server import WebServer

DAY = "20260301"
TIDEGATE = shlex.join([sys.executable, "-P", "-m", "tidegate"])


def build_job(command=RECORDING_STEP, **keys):
    return {"period": "day", "run": command, **keys}


def build_versioned_jobs(version):
    return {"load": build_job(f"echo {version} >> ledger")}


def get_audit_actions(project):
    return [entry["action"] for entry in project.run_json("audit")]


def stop_service(process):
    process.terminate()
    assert process.wait() == 0, process.log.read_text()


def wait_for_log(process, text):
    wait_until(lambda: text in process.log.read_text() or process.poll() is not None)
    assert text in process.log.read_text()


@pytest.fixture
def create_project(tmp_path):
    """Return a function that creates a project directory of the given name."""
    projects = []

    def create_fixture(name):
        (directory := tmp_path.resolve() / name).mkdir(parents=True, exist_ok=True)
        projects.append(ProjectFixture(directory))
        return projects[-1]

    yield create_fixture
    for project_fixture in projects:
        project_fixture.close()


@pytest.fixture
def shared_database(tmp_path, store, monkeypatch):
    """A store outside every state directory."""
    if store == "sqlite":
        monkeypatch.setenv("TIDEGATE_DATABASE", f"sqlite:///{tmp_path}/shared.db")


@pytest.fixture
def production(create_project, shared_database):
    project = create_project("production").write({"load": build_job(), "report": build_job()})
    project.run("run", "load", DAY)
    return project


@pytest.mark.both_stores
def test_a_shell_without_the_database_variable_is_refused(production, monkeypatch):
    monkeypatch.delenv("TIDEGATE_DATABASE")
    for arguments in (["pause", "load"], ["rerun", "load", DAY], ["status"], ["serve", "--once"]):
        assert "$TIDEGATE_DATABASE" in production.run(*arguments, code=2).stderr
    (production.directory / ".tidegate/identity.json").unlink()  # as format 0001 left it
    assert "$TIDEGATE_DATABASE" in production.run("pause", "load", code=2).stderr
    assert not (production.directory / ".tidegate/tidegate.db").exists()


@pytest.mark.both_stores
def test_another_database_is_refused_and_not_created(production, create_project, tmp_path, monkeypatch):
    monkeypatch.setenv("TIDEGATE_DATABASE", f"sqlite:///{tmp_path}/other.db")
    assert "belongs to the store" in production.run("rerun", "load", DAY, code=2).stderr
    assert not (tmp_path / "other.db").exists()
    create_project("other").write({"load": build_job()}).run("run", "load", DAY)
    assert "belongs to the store" in production.run("rerun", "load", DAY, code=2).stderr
    assert len(production.read_start_log()) == 1


@pytest.mark.both_stores
@pytest.mark.parametrize("has_identity_file", [True, False])
def test_a_second_jobs_file_needs_its_own_state_directory(project, has_identity_file, monkeypatch):
    for name in ("prod", "test"):
        project.write(build_versioned_jobs(name)).path.rename(project.directory / f"{name}.yaml")
    project.run("-c", "prod.yaml", "run", "load", DAY)
    if not has_identity_file:
        (project.directory / ".tidegate/identity.json").unlink()
    assert "prod.yaml, not to" in project.run("-c", "test.yaml", "run", "load", "20260302", code=2).stderr
    monkeypatch.delenv("TIDEGATE_DATABASE", raising=False)
    project.write(build_versioned_jobs("test"), state_directory=".test").path.rename(project.directory / "test.yaml")
    project.run("-c", "test.yaml", "run", "load", DAY)
    assert project.read_start_log() == ["prod", "test"]


@pytest.mark.both_stores
@pytest.mark.parametrize("excluded_names", [[".tidegate"], []])
def test_an_edited_copy_is_refused(production, create_project, excluded_names):
    copy = create_project("copy")
    ignore = shutil.ignore_patterns("ledger", *excluded_names)
    shutil.copytree(production.directory, copy.directory, ignore=ignore, dirs_exist_ok=True)
    copy.run("pause", "report")  # with equal definitions it works, and takes no ownership
    audit_before = production.run_json("audit")
    copy.write({"load": build_job(), "scratch": build_job()})
    for arguments in (["run", "scratch"], ["pause", "load"], ["forget", "report"], ["mark", "ok", "load", DAY]):
        assert "differs from its definitions in scratch, report" in copy.run(*arguments, code=2).stderr
    assert (production.run_json("audit"), copy.read_start_log()) == (audit_before, [])
    production.write(build_versioned_jobs("edited")).run("rerun", "load", DAY)


@pytest.mark.both_stores
def test_another_project_is_refused_unless_it_takes_ownership(production, create_project):
    unrelated = create_project("unrelated").write({"backup": build_job()})
    named = create_project("named").write({"load": build_job()}, project="billing")
    for other in (unrelated, named):
        for arguments in (["serve", "--once"], ["serve", "--port", 0], ["status"]):
            assert "belongs to another project" in other.run(*arguments, code=2).stderr
        assert not (other.directory / ".tidegate").exists()
    assert "removed" not in get_audit_actions(production)
    named.run("serve", "--once", "--take-ownership")
    assert "`project` is billing" in production.run("serve", "--once", code=2).stderr


def test_a_search_path_must_reach_its_first_schema(create_project, postgres_url, monkeypatch):
    first = create_project("first").write(build_versioned_jobs("first"), database=postgres_url)
    first.run("run", "load", DAY)
    with psycopg.connect(postgres_url, autocommit=True) as connection:
        connection.execute("CREATE SCHEMA two")
    url = f"{postgres_url}?options=-csearch_path%3Dtwo"
    second = create_project("second").write(build_versioned_jobs("second"), database=f"{url},public")
    assert "reaches the schema public" in second.run("serve", "--once", code=2).stderr
    second.write(build_versioned_jobs("second"), database=url)
    with monkeypatch.context() as pooler:
        connect = psycopg.Connection.connect.__func__
        without_options = classmethod(lambda cls, **parameters: connect(cls, **parameters | {"options": ""}))
        pooler.setattr(psycopg.Connection, "connect", without_options)
        assert "pooler" in second.run("serve", "--once", code=2).stderr
    second.run("run", "load", "20260302")
    assert (list(first.get_states("load")), list(second.get_states("load"))) == ([DAY], ["20260302"])


@pytest.mark.both_stores
def test_a_moved_directory_and_a_renamed_jobs_file_stay_the_owner(production, create_project):
    moved = create_project("moved")
    shutil.copytree(production.directory, moved.directory, dirs_exist_ok=True)  # as a move between file systems does
    shutil.rmtree(production.directory)
    moved.write(build_versioned_jobs("moved")).run("rerun", "load", DAY)
    moved.write(build_versioned_jobs("renamed")).path.rename(moved.directory / "jobs.yaml")
    moved.run("-c", "jobs.yaml", "rerun", "load", DAY)
    assert moved.read_start_log()[1:] == ["moved", "renamed"]


@pytest.mark.both_stores
def test_a_redeployed_service_takes_ownership(production, create_project):
    container = create_project("container").write(build_versioned_jobs("new"))
    container.run("serve", "--once")
    container.run("rerun", "load", DAY)
    assert container.read_start_log() == ["new"]
    assert get_audit_actions(container).count("ownership taken") == 1
    assert str(container.directory) in production.run("rerun", "load", DAY, code=2).stderr


@pytest.mark.both_stores
def test_a_failover_keeps_the_newer_definitions(create_project, shared_database):
    leader, standby = (create_project(name).write(build_versioned_jobs("v1")) for name in ("leader", "standby"))
    leader_process, standby_process = leader.start_service(), standby.start_service()
    leader.write(build_versioned_jobs("v2")).run("run", "load", DAY)
    standby.write(build_versioned_jobs("v1"))  # a rewrite with equal content is no deployment
    stop_service(leader_process)
    wait_for_log(standby_process, "older than the stored definitions")
    standby.run("rerun", "load", DAY)
    stop_service(standby_process)
    standby.run("serve", "--once")  # nor does a restart bring them back
    standby.run("rerun", "load", DAY)
    standby.write(build_versioned_jobs("v3")).run("rerun", "load", DAY)
    assert standby.read_start_log() == ["v2", "v2", "v3"]


def test_a_redeployed_service_may_rename_its_only_job(create_project, shared_database):
    create_project("old").write({"load": build_job()}).run("run", "load", DAY)
    container = create_project("new").write({"ingest": build_job(renamed_from="load")})
    container.run("serve", "--once")
    assert container.get_states("ingest") == {DAY: "ok"}


def test_a_standby_started_with_new_files_deploys_them_only_when_it_leads(production, create_project):
    old_process = production.start_service()
    standby = create_project("standby").write(build_versioned_jobs("new"))
    standby_process = standby.start_service()
    standby.run("rerun", "load", DAY, code=2)
    standby.run("pause", "report")
    assert "edited" not in get_audit_actions(production)
    stop_service(old_process)
    wait_for_log(standby_process, "scheduling 1 job")
    standby.run("rerun", "load", DAY)
    assert standby.read_start_log() == ["new"]


def test_a_worker_takes_no_ownership(create_project, shared_database, redis_url):
    machine = create_project("worker").write(build_versioned_jobs("old"), broker=redis_url)
    wait_for_log(machine.spawn_command("worker"), "at once")
    create_project("scheduler").write(build_versioned_jobs("new"), broker=redis_url).run("run", "load", DAY)
    assert machine.read_start_log() == ["new"]


@pytest.mark.both_stores
def test_a_step_reaches_its_own_project_or_is_refused(project, create_project, store):
    other = create_project("other").write({"load": build_job()})
    project.write({"load": build_job(), "control": build_job(f"{TIDEGATE} pause load", cwd="other")})
    if store == "sqlite":
        project.run("run", "control", DAY)
        assert "pause" in get_audit_actions(project)
    else:
        project.run("run", "control", DAY, code=1)
        assert "$TIDEGATE_DATABASE" in project.run("logs", "control", DAY).stdout
    assert not (other.directory / ".tidegate").exists()


def test_a_restored_backup_works_under_another_url(project, tmp_path, monkeypatch):
    monkeypatch.setenv("TIDEGATE_DATABASE", f"sqlite:///{tmp_path}/first.db")
    project.write(build_versioned_jobs("v1")).run("run", "load", DAY)
    project.run("backup", "restored.db")
    monkeypatch.setenv("TIDEGATE_DATABASE", f"sqlite:///{tmp_path}/restored.db")
    project.write(build_versioned_jobs("v2")).run("run", "load", "20260302")
    assert list(project.get_states("load")) == [DAY, "20260302"]


def test_a_restored_backup_and_a_deleted_store_need_no_manual_step(project):
    store_file = project.directory / ".tidegate/tidegate.db"
    project.write(build_versioned_jobs("first")).run("run", "load", DAY)
    project.run("backup", "backup.db")
    store_file.unlink()
    project.write({"load": build_job("seq 2000")}).run("run", "load", "20260302")
    assert [path.name for path in project.directory.glob(".tidegate/logs/load/*")] == ["20260302"]
    (project.directory / "backup.db").replace(store_file)
    project.run("run", "load", "20260303")
    assert list(project.get_states("load")) == [DAY, "20260303"]


def test_state_directory_moves_all_state(create_project, tmp_path, monkeypatch):
    project = create_project("checkout").write({"load": build_job("echo hello")}, state_directory="../from-file")
    project.run("run", "load", DAY)
    assert "hello" in project.run("logs", "load", DAY).stdout
    monkeypatch.setenv("TIDEGATE_STATE_DIRECTORY", str(tmp_path / "nested/from-variable"))
    project.run("run", "load", "20260302")
    assert list(project.get_states("load")) == ["20260302"]
    assert os.listdir(project.directory) == ["tidegate.yaml"]
    assert (tmp_path / "from-file/tidegate.db").exists()


def test_setting_state_directory_does_not_abandon_the_history(project):
    project.write({"load": build_job()}).run("run", "load", DAY)
    project.write({"load": build_job()}, state_directory="state")
    assert "move that directory there" in project.run("run", "load", DAY, code=2).stderr
    (project.directory / ".tidegate").rename(project.directory / "state")
    project.run("pause", "load")
    assert project.get_states("load") == {DAY: "ok"}


def test_a_shell_without_the_state_directory_variable_is_refused(project, monkeypatch):
    with monkeypatch.context() as service_environment:
        service_environment.setenv("TIDEGATE_STATE_DIRECTORY", "state")
        project.write({"load": build_job()}).run("serve", "--once")
    assert "$TIDEGATE_STATE_DIRECTORY" in project.run("run", "load", DAY, code=2).stderr


def test_an_unwritable_state_directory_names_the_setting(project):
    project.write({"load": build_job()}).create_file(".tidegate")  # unlike a mode, this stops root too
    assert "`state_directory`" in project.run("run", "load", DAY, code=2).stderr


@pytest.mark.both_stores
@pytest.mark.parametrize("template", ["{keys}jobs: [\n", "jobs:\n  load: {{run: 'x\n{keys}", "{keys}slots: none\n"])
def test_pause_reaches_the_store_while_the_jobs_file_is_invalid(project, template, monkeypatch):
    keys = {"database": os.environ.get("TIDEGATE_DATABASE", "sqlite:///jobs.db"), "state_directory": "state"}
    monkeypatch.delenv("TIDEGATE_DATABASE", raising=False)
    project.write({"load": build_job()}, **keys).run("run", "load", "20260301", "--no-wait")
    project.write(template.format(keys="".join(f"{key}: {value}  # comment\n" for key, value in keys.items())))
    project.run("pause", "load")
    project.run("cancel", "load")
    assert {"pause", "cancel"} <= set(get_audit_actions(project))


@pytest.mark.parametrize("removed_path", [".tidegate", ".tidegate/tidegate.db"])
def test_a_service_whose_state_is_removed_alerts_and_starts_nothing(project, removed_path):
    waiting_job = build_job(depends_on=[{"file": "ready", "poll": "1s"}])
    web_server = WebServer(project.write({"load": waiting_job}, notify=[{"command": "cat >> alerts"}]))
    project.run("run", "load", DAY, "--no-wait")
    (project.directory / removed_path).rename(project.directory / "removed")
    project.create_file("ready")
    alerts = project.directory / "alerts"
    assert json.loads(wait_until(lambda: alerts.exists() and alerts.read_text()))["event"] == "state_lost"
    assert web_server.send_request("GET", "/healthz").status == 503
    assert "was deleted, moved or replaced" in web_server.process.log.read_text()
    assert not project.read_start_log()
    (project.directory / "removed").rename(project.directory / removed_path)
    wait_until(project.read_start_log)
    assert web_server.send_request("GET", "/healthz").status == 200


def test_a_swapped_checkout_runs_the_new_revision(create_project, tmp_path):
    root = create_project("git")
    link, output_file = root.directory / "current", root.directory / "ledger"

    def deploy_revision(name, **settings):
        revision = create_project(f"git/.worktrees/{name}")
        revision.write({"load": build_job(f"cat version >> {output_file}")}, **settings)
        (revision.directory / "version").write_text(f"{name}\n")
        (root.directory / "next").symlink_to(revision.directory)
        (root.directory / "next").replace(link)
        return revision

    for settings in ({}, {"state_directory": "../state"}):
        deploy_revision("one", **settings)
        assert "symbolic link" in root.run("-c", link, "serve", "--once", code=2).stderr
    first = deploy_revision("one", state_directory=str(tmp_path / "state"))
    service = first.start_service(env={"PWD": str(link)})  # as after `cd current`
    root.run("-c", link, "run", "load", DAY)
    deploy_revision("two", state_directory=str(tmp_path / "state"))
    root.run("-c", link, "status")
    service.log = service.log.rename(root.directory / "service.log")
    shutil.rmtree(first.directory)
    root.run("-c", link, "run", "load", "20260302")
    assert root.read_start_log() == ["one", "two"]
    stop_service(service)


def test_a_new_release_directory_replaces_the_previous_one_once_it_is_linked(create_project, tmp_path):
    first, second = (
        create_project(f"releases/{name}").write(build_versioned_jobs(name), state_directory=str(tmp_path / "state"))
        for name in ("one", "two")
    )
    first.run("run", "load", DAY)
    second.run("rerun", "load", DAY, code=2)
    (tmp_path / "current").symlink_to(second.directory)
    second.run("rerun", "load", DAY)
    first.run("rerun", "load", DAY, code=2)


@pytest.mark.parametrize("file_name", ["tidegate.yaml", "more.yaml"])
def test_a_file_is_not_loaded_until_its_writer_closes_it(project, file_name):
    (project.directory / "more.yaml").write_text("jobs:\n  included: {period: day, run: 'true'}\n")
    service = project.write({"load": build_job()}, include=["more.yaml"]).start_service()
    content = (project.directory / file_name).read_text()
    with project.open_api() as api:
        api.status()
        with (project.directory / file_name).open("w") as file:
            print(content.partition("jobs:")[0] + "jobs:\n  added: {period: day, run: 'true'}", file=file, flush=True)
            wait_for_log(service, f"{file_name} is open for writing")
            api.run("load", DAY)
            file.write(content.partition("jobs:\n")[2])
        wait_for_log(service, "scheduling 3 jobs")
    assert not {"removed", "reload failed"} & set(get_audit_actions(project))


@pytest.mark.parametrize("supports_leases", [True, False])
def test_a_command_does_not_load_a_file_that_has_a_writer(project, supports_leases, monkeypatch):
    def call_fcntl_without_leases(descriptor, command, *arguments, call_fcntl=fcntl.fcntl):
        if command == fcntl.F_SETLEASE:
            raise PermissionError
        return call_fcntl(descriptor, command, *arguments)

    monkeypatch.setattr("tidegate.scheduler.project.project.WRITER_TIMEOUT_SECONDS", 0)
    if not supports_leases:
        monkeypatch.setattr(fcntl, "fcntl", call_fcntl_without_leases)
    with project.write({"load": build_job()}).path.open("a"):
        assert "still writing" in project.run("run", "load", DAY, code=2).stderr
    with project.path.open():
        project.run("run", "load", DAY)
