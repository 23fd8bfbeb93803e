"""Each error is reported with its line and fix, and invalidates only the job or file that contains it."""

import pytest

from tests.loader.projects import get_only_error, load_project, load_valid_project

FILE_HEADER = "pools: {warehouse: 1}\ntenants: {growth: 0.5}\njobs:\n  ingest: {period: day, run: x}\n"


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("retrys: 1", "did you mean 'retries'?"),
        ("depends-on: ingest", "did you mean 'depends_on'?"),
        ("schedule: daily", "did you mean 'cron'?"),
        ("zzz: 1", "the keys here are"),
        ("depends_on: [ingets]", "did you mean 'ingest'?"),
        ("depends_on: Ingest", "did you mean 'ingest'?"),
        ("pool: warehose", "did you mean 'warehouse'?"),
        ("pool: gpu", "pools: {gpu: 2}"),
        ("quantum: 1s", "top of the main file"),
        ("timezone: Europe/Lundon", "did you mean Europe/London?"),
        ("run: again", "repeated; it is also on line 7"),
        ("call: m:f", "both `run` and `call`"),
        ("cron: 0 0 31 2 *", "never"),
        ("cron: 0 * * * *", "share an ID"),
        ("catchup: some", "all, latest, none"),
        ("timeout: 30", "no unit"),
        ("timeout: 0s", "longer than zero"),
        ("retries: -1", "whole number from 0"),
        ("retries: " + "9" * 5000, "whole number from 0"),
        ("retry_backoff: nan", "factor"),
        ("parallel: 0", "true, false or a whole number"),
        ("log_limit: 100", "with a unit"),
        ("start: today", "would move"),
        ("start: 03/04/2026", "ambiguous"),
        ("env: {1A: x}", "not a variable name"),
        ("env: {TG_JOB: x}", "reserved"),
        ('env: {A: "a\\0b"}', "NUL"),
        ("env: {A: x, A: y}", "repeated"),
        ("env: [A=1]", "expected a map"),
        ("env: {A: {{ job }}}", "quote it"),
        ("env: {A: '{{ instanse }}'}", "did you mean 'instance'?"),
        ("env: {A: '{{ window.begin }}'}", "window.start or window.end"),
        ("cwd: !ENV x", "tag '!ENV'"),
        ("env: {A: !password }", "env.A: a value that starts with ! is not supported"),
        ("env: {A=password}", "env: 'A' is followed by =;"),
        ("depends_on: {file: '{{ nope }}'}", "'nope' is undefined"),
        ("depends_on: {job: ingest, file: x}", "exactly one of"),
        ("depends_on: {job: ingest, poll: 1s}", "does not apply"),
        ("depends_on: {file: x, over: -1d}", "does not apply"),
        ("depends_on: {job: ingest, then: run}", "without `max_wait`"),
        ("depends_on: {job: ingest, over: soon}", "previous, latest"),
        ("depends_on: {job: ingest, hours: 5}", "never matches"),
        ("depends_on: {command: []}", "program to run"),
        ("depends_on: {command: ! test -f lock}", "drop the !"),
        ("depends_on: {command: echo a,b}", "a comma ends a value"),
        ("depends_on: report", "wait for itself"),
        ("notify: ./page.sh", "{command: ./page.sh}"),
        ("notify: {}", "either `command` or `url`"),
        ("<<: text", "takes a map"),
    ],
    ids=lambda value: value[:40],
)
def test_an_invalid_key_is_located_and_does_not_affect_other_jobs(tmp_path, line, expected):
    definitions = load_project(tmp_path, f"{FILE_HEADER}  report:\n    period: day\n    run: x\n    {line}\n")
    problem = get_only_error(definitions)
    assert expected in str(problem)
    assert (problem.file, problem.line, problem.job) == ("tidegate.yaml", 8, "report")
    assert (list(definitions.jobs), list(definitions.locations)) == (["ingest"], ["ingest", "report"])


@pytest.mark.parametrize(
    ("job", "expected"),
    [
        ("", "expected a map"),
        ("{run: x}", "no schedule"),
        ("{corn: '@daily', run: x}", "did you mean 'cron'?"),
        ("{period: day, run: }", "`run` is empty"),
        ("{period: day, external: true, run: x}", "runs nothing"),
        ("{period: day, call: reports/daily.py}", "module:function"),
        ("{period: day, run: ' '}", "empty"),
        ("{period: day, run: x, start: 2026-02-01, end: 2026-01-01}", "before `start`"),
        ("{period: day, steps: [{run: x}]}", "no `name`"),
        ("{period: day, steps: [{name: a}]}", "nothing to do"),
        ("{period: day, steps: [{name: a, run: x, call: 'm:f'}]}", "both"),
        ("{period: day, steps: [{name: a, run: x}, {name: a, run: x}]}", "defined twice"),
        ("{period: day, steps: [{name: ../a, run: x}]}", "slash"),
        ("{period: day, steps: [{name: load, run: x}, {name: b, run: x, after: laod}]}", "did you mean 'load'?"),
        ("{period: day, steps: [{name: a, run: x, after: a}]}", "cycle"),
    ],
)
def test_an_invalid_job_gets_one_error(tmp_path, job, expected):
    definitions = load_project(tmp_path, f"{FILE_HEADER}  report: {job}\n")
    assert expected in str(get_only_error(definitions))
    assert list(definitions.jobs) == ["ingest"]


@pytest.mark.parametrize("name", ["a/b", "..", "", "-x", "a:b", " a", "a\\e[2J", "a\\0", "a\\u202eb", "é" * 126])
def test_unsafe_job_names_are_rejected_and_shown_safely(tmp_path, name):
    definitions = load_project(tmp_path, f'{FILE_HEADER}  "{name}": {{period: day, run: x}}\n')
    problem = get_only_error(definitions)
    assert list(definitions.jobs) == ["ingest"]
    assert problem.job in definitions.locations
    assert (problem.message + problem.job).isprintable()


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("    cron: */5 * * * *", "quote it"),
        ("    cron: * * * * *", "quote it"),
        ("    cron: @daily", "quote it"),
        ("    x: {cron: */5 * * * *}", "quote it"),
        ("    cwd: echo a: b", "quote it"),
        ("    cwd: [ -f x ] && y", "quote it"),
        ('    cwd: "open', "close the quote"),
        ("    <<: *nowhere", "define the anchor"),
        ("\tcron: x", "indent with spaces"),
        ("  \tcron: x", "indent with spaces"),
        ("    retries:1", "space after each colon"),
        ("    retries:\xa01", "non-breaking space"),
        ("---", "more than one YAML document"),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_invalid_yaml_gets_its_line_and_fix(tmp_path, line, expected, encoding):
    definitions = load_project(tmp_path, f"jobs:\n  a:\n    run: x\n{line}\n    period: day\n".encode(encoding))
    problem = get_only_error(definitions)
    assert (problem.line, definitions.settings) == (4, None)
    assert expected in str(problem)


def test_another_encoding_is_named(tmp_path):
    problem = get_only_error(load_project(tmp_path, "jobs:\n  café: {}\n".encode("latin-1")))
    assert (problem.line, problem.fix) == (2, "save the file as UTF-8")


@pytest.mark.parametrize(
    "setting",
    [
        "slots: 0",
        "slot: 4",
        "retries: 1",
        "timezone: Mars",
        "database: mysql://x",
        "pools: {p: many}",
        "tenants: {t: {share: 2}}",
        "defaults: {retries: x}",
        "defaults: {cron: nonsense}",
        "defaults: {pool: nope}",
        "defaults: {run: x, steps: []}",
        "defaults: {env: {A: '{{ nope }}'}}",
    ],
)
def test_an_invalid_setting_is_reported_once_along_with_the_jobs_errors(tmp_path, setting):
    definitions = load_project(
        tmp_path, f"{setting}\njobs:\n  a: {{period: day, run: x}}\n  b: {{period: dai}}\n  c: {{run: x}}\n"
    )
    assert (definitions.settings, definitions.jobs, list(definitions.locations)) == (None, {}, ["a", "b", "c"])
    assert [problem.line for problem in definitions.errors if problem.job in (None, "a")] == [1]
    assert len(definitions.errors) > 1


@pytest.mark.parametrize("text", ["", "# nothing\n", "slots: 2", "just text", "[a]", "jobs: [a]", "jobs: !%ed%a0%80 x"])
def test_a_file_without_jobs(tmp_path, text):
    definitions = load_project(tmp_path, text)
    assert (get_only_error(definitions).line, definitions.settings) == (1, None)


def test_all_errors_are_reported_together_and_dependants_of_invalid_jobs_load(tmp_path):
    definitions = load_project(
        tmp_path,
        """
        jobs:
          broken:
            cron: "61 * * * *"
            depends_on: nowhere
            steps:
              - name: a
                run: x
                retries: x
                after:
                  - nope
          one: {period: day, depends_on: [broken, two], timeout: x}
          two: {period: day, depends_on: one}
          valid: {period: day, depends_on: [broken, two]}
        """,
    )
    assert [problem.line for problem in definitions.errors] == [3, 4, 8, 10, 11, 11, 12]
    assert {problem.job for problem in definitions.errors} == {"broken", "one", "two"}
    assert list(definitions.jobs) == ["valid"]


def test_a_warning_leaves_the_job_valid(tmp_path):
    definitions = load_project(
        tmp_path,
        """
        jobs:
          daily: {cron: "0 6 * * *", run: x}
          hourly: {cron: "5 * * * *", depends_on: daily}
        """,
    )
    assert [(problem.severity, problem.line) for problem in definitions.problems] == [("warning", 3)]
    assert list(definitions.jobs) == ["daily", "hourly"]


@pytest.mark.parametrize(
    "line",
    [
        "database: mysql://me:hunter2@db/x",
        "database: me:hunter2@db",
        "broker: hunter2",
        "slots: postgresql://me:hunter2@db/x",
        "timezone: postgresql://me:hunter2@db/x",
        "pools: {postgresql://me:hunter2@db/x}",
        'database: "postgresql://me:hunter2@db/x',
        "notify: slack:hunter2",
    ],
)
def test_passwords_are_never_echoed(tmp_path, line):
    assert "hunter2" not in str(get_only_error(load_project(tmp_path, f"jobs: {{}}\n{line}\n")))


@pytest.mark.parametrize(
    ("job", "expected"),
    [("{period: day}", "nothing to do"), ("{period: day, run: x, tenant: grwth}", "did you mean 'growth'?")],
)
def test_a_suspicious_job_loads_with_a_warning(tmp_path, job, expected):
    definitions = load_valid_project(tmp_path, f"{FILE_HEADER}  report: {job}\n")
    (warning,) = definitions.problems
    assert expected in str(warning)
    assert list(definitions.jobs) == ["ingest", "report"]


@pytest.mark.parametrize("suffix", ["xyzzy", "xyzzy!9", " xyzzy-9 ", "xyzzy,xyzzy", "9xyzzy: z", "TG_xyzzy, B: b"])
def test_an_unquoted_comma_in_an_env_value_is_reported_without_the_value(tmp_path, suffix):
    text = f"{FILE_HEADER}  report:\n    period: day\n    run: x\n    env: {{PASSWORD: plugh,{suffix}}}\n"
    definitions = load_project(tmp_path, text)
    problem = get_only_error(definitions)
    assert (problem.line, problem.fix) == (8, "quote the value that contains the comma")
    assert "xyzzy" not in str(definitions.problems)
    assert "plugh" not in str(definitions.problems)


def test_a_flow_style_env_accepts_quoted_commas_and_any_spacing(tmp_path):
    text = "jobs:\n  report: {period: day, run: x, env: {A: 'é,b',B: c, 'C' : '',\n    D: d,}}\n"
    (step,) = load_valid_project(tmp_path, text).jobs["report"].steps
    assert step.env == {"A": "é,b", "B": "c", "C": "", "D": "d"}
