"""Groups expand into ordinary jobs."""

import pytest
from msgspec.structs import replace

from benchmarks.real_project import convert_graph, format_jobs_file
from tests.loader.projects import NOW, get_only_error, list_upstreams, load_project, load_valid_project
from tidegate.scheduler.model.job_catalog import reconcile_jobs
from tidegate.scheduler.model.step_graph import StepGraph

DEFAULTS = "defaults: {period: day, run: x}\n"


def test_the_nearest_value_wins_and_tags_are_added(tmp_path):
    jobs = load_valid_project(
        tmp_path,
        """
        defaults: {retries: 1, timeout: 1h, owner: data, tags: [default], env: {A: defaults, B: defaults}, call: "a:b"}
        groups:
          sales:
            cron: "0 2 * * *"
            owner: growth
            tags: [tier1]
            retries: 2
            run: ./group.sh
            env: {B: group, C: group}
            jobs:
              extract:
              load:
                retries: 3
                timeout: null
                tags: [slow, tier1]
                env: {C: job}
                steps: [{name: a, run: x}, {name: b, run: x, retries: 4}]
              feed: {external: true, tags: null}
        jobs:
          other: {period: day}
        """,
    ).jobs
    assert list(jobs) == ["sales.extract", "sales.load", "sales.feed", "other"]
    extract, load, feed, other = jobs.values()
    assert (extract.group, extract.owner, extract.schedule.cron) == ("sales", "growth", "0 2 * * *")
    assert [(step.run, step.call, step.retries, step.timeout) for step in extract.steps] == [
        ("./group.sh", None, 2, 3600)
    ]
    assert [(step.retries, step.timeout) for step in load.steps] == [(3, None), (4, None)]
    assert load.steps[0].env == {"A": "defaults", "B": "group", "C": "job"}
    assert [job.tags for job in jobs.values()] == [("tier1",), ("tier1", "slow"), (), ("default",)]
    assert (feed.steps, other.group, other.owner) == ((), None, "data")


def test_dependencies_find_siblings_groups_and_top_level_jobs(tmp_path):
    definitions = load_valid_project(
        tmp_path,
        """
        defaults: {period: day, run: x}
        groups:
          sales:
            depends_on: [feed]
            jobs:
              ingest: {depends_on: [/ingest, feed]}
              load: {depends_on: [ingest]}
              check: {depends_on: [sales]}
              alone: {depends_on: null}
          finance:
            depends_on: [{job: sales, over: -1d..0d, need: any}]
            jobs: {close: {}}
          setup:
            depends_on: [first]
            jobs: {first: {}, second: {}}
        jobs: {ingest: {}, feed: {}, report: {depends_on: [sales.load, finance]}}
        """,
    )
    assert list_upstreams(definitions) == {
        "sales.ingest": ["feed", "ingest"],
        "sales.load": ["feed", "sales.ingest"],
        "sales.check": ["feed", "sales.ingest", "sales.load", "sales.alone"],
        "finance.close": ["sales.ingest", "sales.load", "sales.check", "sales.alone"],
        "setup.second": ["setup.first"],
        "report": ["sales.load", "finance.close"],
    }
    assert {(rule.need, rule.over.first.count) for rule in definitions.jobs["finance.close"].upstreams} == {(1, -1)}
    (warning,) = definitions.problems
    assert (warning.line, warning.job) == (7, "sales.load")
    assert "hides a top-level job" in warning.message
    assert "/ingest" in warning.fix


def test_a_dependency_in_defaults_is_not_a_sibling(tmp_path):
    text = "defaults: {period: day, depends_on: a}\njobs: {a: {depends_on: [], run: x}}\ngroups: {g: {jobs: {a: {}}}}"
    assert list_upstreams(load_valid_project(tmp_path, text)) == {"g.a": ["a"]}


def test_an_included_file_holds_groups(tmp_path):
    files = {"more.yaml": "groups:\n  g:\n    jobs:\n      a: {}\n"}
    definitions = load_valid_project(tmp_path, DEFAULTS + "include: more.yaml", files)
    assert (definitions.locations["g.a"].file, definitions.locations["g.a"].line) == ("more.yaml", 4)
    assert definitions.problems == []


@pytest.mark.parametrize(
    "other", ["jobs: {g.a: {}}", "jobs: {g: {}}", "groups: {g: {jobs: {b: {}}}}", "jobs: {g: {matrix: {x: [b]}}}"]
)
def test_a_clash_names_both_locations(tmp_path, other):
    text = DEFAULTS + "groups: {g: {jobs: {a: {}}}}\ninclude: more.yaml"
    message = get_only_error(load_project(tmp_path, text, {"more.yaml": other})).message
    assert "tidegate.yaml:2" in message
    assert "more.yaml:1" in message


def test_a_full_name_has_at_most_250_bytes(tmp_path):
    text = DEFAULTS + f"groups: {{{'g' * 120}: {{jobs: {{{'a' * 129}: {{}}, {'é' * 65}: {{}}}}}}}}"
    definitions = load_project(tmp_path, text)
    assert [len(name) for name in definitions.jobs] == [250]
    assert "longer than 250 bytes" in get_only_error(definitions).message


@pytest.mark.parametrize(
    "key", ["retrys: 1", "cron: never", "pool: missing", "depends_on: missing", "env: {A: '{{ b }}'}"]
)
def test_an_error_in_a_group_is_reported_once(tmp_path, key):
    text = (
        DEFAULTS + f"groups:\n  g:\n    {key}\n    jobs:\n      a: {{}}\n      b: {{}}\njobs: {{c: {{depends_on: g}}}}"
    )
    definitions = load_project(tmp_path, text)
    error = get_only_error(definitions)
    assert (error.line, error.message[:10]) == (4, "group 'g':")
    assert list_upstreams(definitions) == {"c": ["g.a", "g.b"]}
    assert list(definitions.jobs) == ["c"]


def test_an_invalid_job_leaves_its_siblings_valid(tmp_path):
    definitions = load_project(tmp_path, DEFAULTS + "groups: {g: {jobs: {extract: {}, load: {depends_on: extrct}}}}")
    assert get_only_error(definitions).fix == "did you mean 'extract'?"
    assert list(definitions.jobs) == ["g.extract"]


@pytest.mark.parametrize("group", ["3", "{jbos: {a: {}}}", "{jobs: [a]}", "{jobs: {a: {matrix: {x: []}}}}"])
def test_jobs_that_an_error_leaves_unknown_keep_their_definitions(tmp_path, group):
    others = "jobs: {b: {depends_on: g}, c: {depends_on: g.a.1}}\n"
    valid = load_valid_project(tmp_path, DEFAULTS + others + "groups: {g: {jobs: {a: {matrix: {x: [1]}}}}}")
    stored = reconcile_jobs({}, valid, lambda _: None, NOW, False)
    invalid = load_project(tmp_path, DEFAULTS + others + f"groups: {{g: {group}}}")
    assert get_only_error(invalid).line == 3
    assert list(invalid.jobs) == ["c"]
    assert reconcile_jobs(stored, invalid, lambda _: None, NOW, False) == stored


def test_owner_and_tags_change_nothing_else(tmp_path):
    before, after = (
        load_valid_project(tmp_path, DEFAULTS + f"jobs: {{a: {keys}}}").jobs["a"]
        for keys in ("{}", "{owner: '@org/data', tags: ['tier:1']}")
    )
    assert after == replace(before, owner="@org/data", tags=("tier:1",))
    assert StepGraph(before, "1").fingerprints == StepGraph(after, "2").fingerprints


def test_an_airflow_graph_converts_to_groups(tmp_path):
    tasks = [
        {"task": "a", "retries": 2, "depends_on_past": True},
        {"task": "b", "after": ["a"], "sensors": [{"dag": "manual", "task": "c", "over": "-1d"}]},
    ]
    dags = [
        {"dag": "daily", "cron": "0 2 * * *", "owner": "growth", "tags": ["tier1"], "tasks": tasks},
        {"dag": "manual", "cron": None, "owner": "data", "tags": [], "tasks": [{"task": "c", "retries": 1}]},
    ]
    definitions = load_valid_project(tmp_path, format_jobs_file(convert_graph(dags)))
    assert list_upstreams(definitions) == {"daily.a": ["daily.a"], "daily.b": ["daily.a", "manual.c"]}
    assert [(job.owner, job.steps[0].retries) for job in definitions.jobs.values()] == [
        ("growth", 2),
        ("growth", 0),
        ("data", 1),
    ]
