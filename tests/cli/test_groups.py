"""The jobs of groups and matrices run as ordinary jobs."""

import pytest

from tests.project_fixture import CONDITIONAL_FAILURE_STEP

DAY = "20260302"


def test_steps_get_their_matrix_values(project):
    (project.directory / "steps.py").write_text(
        "import pickle\n"
        "def record(ctx):\n"
        "    print(ctx.matrix, pickle.loads(pickle.dumps(ctx)).matrix == ctx.matrix, file=open('ledger', 'a'))\n"
    )
    project.write("""
        defaults: {period: day}
        jobs:
          plain: {call: "steps:record"}
          export:
            matrix: {Region: [no], items: [1.10]}
            depends_on: [plain, {command: 'test "$TG_MATRIX_REGION" = no'}, {file: "in-{{ matrix.items }}"}]
            env: {TARGET: "{{ matrix.Region }}/{{ matrix.items }}"}
            steps:
              - {name: shell, run: 'echo "$TG_JOB $TG_MATRIX_REGION $TARGET" >> ledger'}
              - {name: call, call: "steps:record", after: [shell]}
        """)
    project.create_file("in-1.10")
    project.run("rerun", "export.no.1.10", DAY, "--upstream")
    assert project.read_start_log() == [
        "{} True",
        "export.no.1.10 no no/1.10",
        "{'Region': 'no', 'items': '1.10'} True",
    ]


@pytest.mark.parametrize("matrix", ["matrix: {other: [a]}", "retries: 0"])
def test_check_refuses_a_template_with_an_unknown_dimension(project, matrix):
    project.write(f"""
        defaults: {{period: day, run: x, env: {{A: "{{{{ matrix.region }}}}"}}}}
        jobs: {{valid: {{matrix: {{region: [us]}}}}, invalid: {{{matrix}}}}}
        """)
    (error,) = project.run_json("check", code=2)["errors"]
    assert (error["job"], "'region'" in error["message"]) == ("invalid", True)


def test_a_failure_blocks_only_the_jobs_with_its_value(project):
    jobs = {"extract": {}, "load": {"depends_on": "extract"}}
    group = {"period": "day", "run": CONDITIONAL_FAILURE_STEP, "matrix": {"region": ["us", "eu"]}, "jobs": jobs}
    project.write({}, groups={"sales": group}).create_file(f"fail-sales.extract.us-{DAY}")
    project.run("rerun", "sales.load.us", "sales.load.eu", DAY, "--upstream", code=1)
    assert project.get_states("sales.load.eu") == {DAY: "ok"}
    assert "sales.extract.us" in project.run("why", "sales.load.us", DAY, code=None).output


@pytest.mark.both_stores
def test_a_job_with_the_longest_name_runs_logs_and_is_renamed(project):
    old_group, new_group, job = "g" * 100, "h" * 100, "é" * 73
    group = {"period": "day", "matrix": {"x": ["us"]}, "jobs": {job: {"run": "#!/bin/sh\necho hello", "batch": True}}}
    project.write({}, groups={old_group: group})
    project.run("rerun", f"{old_group}.{job}.us", DAY)
    project.write({}, groups={new_group: group | {"renamed_from": old_group}})
    name = f"{new_group}.{job}.us"
    assert len(name.encode()) == 250
    project.run("rerun", name, "20260303")
    assert project.get_states(name) == {DAY: "ok", "20260303": "ok"}
    assert "hello" in project.run("logs", name, DAY).output
    project.run("forget", name, "--force")


def test_strict_check_reports_a_missing_program_once_for_a_matrix(project):
    project.write({"ingest": {"period": "day", "matrix": {"region": ["us", "eu"]}, "run": "./missing.sh"}})
    assert [error["job"] for error in project.run_json("check", "--strict", code=2)["errors"]] == ["ingest"]


def test_why_names_the_missing_file_of_a_matrix_value(project):
    condition = {"file": "in-{{ matrix.region }}", "max_wait": 0}
    project.write({"ingest": {"period": "day", "matrix": {"region": ["us"]}, "depends_on": [condition]}})
    project.run("rerun", "ingest.us", DAY, code=1)
    assert "in-us does not exist" in project.run("why", "ingest.us", DAY, code=None).output


def test_a_reused_process_keeps_no_matrix_value_or_batch_of_another_job(project):
    (project.directory / "steps.py").write_text(
        "import os\n"
        "REGION = os.environ.get('TG_MATRIX_REGION')\n"
        "def record(ctx):\n"
        "    values = ctx.job, REGION, 'TG_INSTANCES_FILE' in os.environ\n"
        "    print(*values, file=open('ledger', 'a'))\n"
    )
    project.write("""
        slots: 1
        defaults:
          period: day
          call: "steps:record"
          reuse_process: true
        jobs:
          load: {matrix: {region: [us, eu]}}
          batched: {batch: true, depends_on: [load]}
          plain: {depends_on: [batched]}
        """)
    project.run("rerun", "--all", DAY)
    expected = ["batched None True", "load.eu eu False", "load.us us False", "plain None False"]
    assert sorted(project.read_start_log()) == expected


@pytest.mark.parametrize("level", ["group", "job"])
def test_a_renamed_matrix_value_keeps_its_history(project, level):
    def write_group(regions):
        matrix = {"matrix": {"region": regions, "format": ["csv"]}}
        job = {"period": "day", "run": "true", **(matrix if level == "job" else {})}
        project.write({}, groups={"sales": {"jobs": {"load": job}, **(matrix if level == "group" else {})}})

    write_group(["us"])
    project.run("rerun", "sales", DAY)
    write_group({"usa": {"renamed_from": "us"}})
    assert "changed  sales.load.usa.csv: renamed from sales.load.us.csv, matrix\n" in project.run("diff").stdout
    project.run("pause", "sales")
    assert [(row["job"], row["state"]) for row in project.run_json("status")] == [("sales.load.usa.csv", "ok")]
    details = [entry["detail"] for entry in project.run_json("audit")]
    assert "changed: renamed_from, matrix" in details


@pytest.mark.parametrize(
    ("step", "code", "expected"),
    [
        ({"env": {"A": "{{ steps.a.outputs.x }}{{ matrix.regoin }}"}}, 2, "the matrix has region, and not 'regoin'"),
        ({"if": "{{ false and matrix.regoin }}"}, 2, "the matrix has region, and not 'regoin'"),
        ({"run": "echo {{ matrix.region }}"}, 2, "use the shell variable $TG_MATRIX_REGION"),
        ({"cwd": "{{ matrix.region }}"}, 2, "each value of a `matrix` may set its own `cwd`"),
        ({"run": "echo {{ steps.a.outputs.x }}"}, 0, "warning: job 'job': `run` is not a template"),
        ({"if": "{{ steps.a.outputs.rows != 0 }}"}, 0, "fix: write steps.a.outputs.rows | int"),
        ({"if": "{{ params.full == true }}"}, 0, "fix: compare it with 'true'"),
        ({"if": "{{ not params.full }}"}, 0, "params.full is text, so `not` treats 'false' and '0' as true"),
        ({"run": "echo '{{ .State }} {{ jobs }}'", "if": "{{ steps.a.outputs.rows | int > 0 }}"}, 0, None),
    ],
)
def test_check_reports_a_template_that_cannot_work(project, step, code, expected):
    steps = [{"name": "a", "run": "true"}, {"name": "b", "run": "true", **step}]
    job = {"period": "day", "matrix": {"region": ["us", "eu"]}, "params": {"full": "false"}, "steps": steps}
    project.write({"job": job})
    output = project.run("check", code=code).output
    assert output.count(expected) == 1 if expected else output == "2 jobs, no errors\n"
