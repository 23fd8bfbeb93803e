"""Matrices expand into ordinary jobs."""

import pytest
from msgspec.structs import astuple

from tests.loader.projects import NOW, get_only_error, list_upstreams, load_project, load_valid_project
from tests.loader.test_reference import VALIDATOR, parse_as_json
from tidegate.scheduler.model.job_catalog import reconcile_jobs
from tidegate.scheduler.model.job_renames import find_undeclared_renames, plan_renames

DEFAULTS = "defaults: {period: day, run: x}\n"


def test_values_stay_text_and_names_follow_the_declared_order(tmp_path):
    jobs = load_valid_project(tmp_path, DEFAULTS + "jobs: {a: {matrix: {z: [01, no], b: [1.10, -1], c: one}}}").jobs
    assert list(jobs) == ["a.01.1.10.one", "a.01.-1.one", "a.no.1.10.one", "a.no.-1.one"]
    assert list(jobs["a.no.1.10.one"].matrix.items()) == [("z", "no"), ("b", "1.10"), ("c", "one")]
    assert {job.base_name for job in jobs.values()} == {"a"}


def test_a_value_overrides_its_job_and_a_step_overrides_the_value(tmp_path):
    text = """
        groups:
          g:
            period: day
            tags: [group]
            matrix: {region: {us: {timezone: America/New_York, retries: 2, depends_on: feed}, eu: }}
            jobs:
              a:
                retries: 1
                tags: [job]
                matrix: {size: {s: {}, l: {tags: [large], env: {A: value}}}}
                env: {A: job, B: job}
                steps: [{name: x, run: x}, {name: y, run: x, retries: 3}]
              b: {matrix: {region: [us]}, depends_on: a, run: x}
              c: {matrix: null, run: x}
        jobs: {feed: {period: day, external: true}}
        """
    definitions = load_valid_project(tmp_path, text)
    VALIDATOR.validate(parse_as_json(text))
    jobs = definitions.jobs
    assert list(jobs) == ["g.a.us.s", "g.a.us.l", "g.a.eu.s", "g.a.eu.l", "g.b.us", "g.c", "feed"]
    assert [[step.retries for step in jobs[name].steps] for name in ("g.a.us.s", "g.a.eu.s")] == [[2, 3], [1, 3]]
    assert (jobs["g.a.eu.l"].steps[0].env, jobs["g.a.eu.l"].tags) == ({"A": "value", "B": "job"}, ("group", "large"))
    assert jobs["g.b.us"].schedule.timezone == "America/New_York"
    assert list_upstreams(definitions)["g.b.us"] == ["feed", "g.a.us.s", "g.a.us.l"]


def test_shared_dimensions_match_and_others_fan_in_or_out(tmp_path):
    text = """
        defaults: {period: day, run: x}
        jobs:
          a: {matrix: {region: [us, eu], shard: [1, 2]}, depends_on: {job: a, over: previous}}
          b: {matrix: {format: [csv, json], region: [eu]}, depends_on: a}
          c: {depends_on: [b, a.us.2]}
          d: {matrix: {other: [x]}, depends_on: c}
        """
    assert list_upstreams(load_valid_project(tmp_path, text)) == {
        **{name: [name] for name in ("a.us.1", "a.us.2", "a.eu.1", "a.eu.2")},
        "b.csv.eu": ["a.eu.1", "a.eu.2"],
        "b.json.eu": ["a.eu.1", "a.eu.2"],
        "c": ["b.csv.eu", "b.json.eu", "a.us.2"],
        "d.x": ["c"],
    }


def test_a_value_that_the_upstream_lacks_is_an_error(tmp_path):
    text = DEFAULTS + "jobs: {a: {matrix: {r: [us]}}, b: {matrix: {r: [us, eu, ap]}, depends_on: a}}"
    definitions = load_project(tmp_path, text)
    assert "no job with r=eu" in get_only_error(definitions).message
    assert list(definitions.jobs) == ["a.us", "b.us"]


@pytest.mark.parametrize(
    "key",
    ["retrys: 1", "cron: never", "depends_on: missing", "depends_on: a", "renamed_from: a", "env: {A: '{{ b }}'}"],
)
def test_an_error_is_reported_once_for_all_values(tmp_path, key):
    definitions = load_project(
        tmp_path, DEFAULTS + f"jobs:\n  a: {{{key},\n    matrix: {{x: {{1: {{retries: 1}}, 2: , 3: }}}}}}"
    )
    assert (get_only_error(definitions).line, definitions.errors[0].job, definitions.jobs) == (3, "a", {})


@pytest.mark.parametrize("keys", ["{retrys: 1}", "{start: soon}", "3", "{matrix: {y: [1]}}"])
def test_an_error_in_one_value_leaves_the_others_valid(tmp_path, keys):
    text = DEFAULTS + f"jobs:\n  a:\n    matrix:\n      x:\n        us: {{}}\n        eu: {keys}"
    definitions = load_project(tmp_path, text)
    assert (get_only_error(definitions).line, list(definitions.jobs)) == (7, ["a.us"])


@pytest.mark.parametrize(
    ("matrix", "expected"),
    [
        ("[us]", "expected a map"),
        ("{x: []}", "no values"),
        ("{x: [a, a]}", "repeated"),
        ("{x: [a/b]}", "cannot be part of a job's name"),
        ("{x: [{us: {}}]}", "single value"),
        ("{data-center: [a]}", "not a dimension name"),
        ("{x: [a], X: [b]}", "letter case"),
        ("{x: [a, a.b], y: [c, b.c]}", "'a.a.b.c'"),
        (str({f"d{index}": list(range(10)) for index in range(12)}), "1,000,000,000,000 combinations"),
    ],
    ids=lambda text: text[:20],
)
def test_an_invalid_matrix_is_refused(tmp_path, matrix, expected):
    definitions = load_project(tmp_path, DEFAULTS + f"jobs: {{a: {{matrix: {matrix}}}, b: {{}}}}")
    assert expected in get_only_error(definitions).message
    assert "b" in definitions.jobs


def test_large_matrices_load_and_their_dependencies_have_a_limit(tmp_path):
    values = list(range(10_000))
    text = DEFAULTS + f"jobs: {{a: {{matrix: {{x: {values}}}}}, b: {{matrix: {{x: {values}}}, depends_on: a}}}}"
    assert list_upstreams(load_valid_project(tmp_path, text))["b.9999"] == ["a.9999"]
    text = text.replace("b: {matrix: {x:", "b: {matrix: {y:")
    assert "1,000,000 dependencies" in get_only_error(load_project(tmp_path, text)).message


def load_records(directory, text, stored):
    definitions = load_valid_project(directory, DEFAULTS + text)
    return reconcile_jobs(stored, definitions, lambda _: None, NOW, False)


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("jobs: {a: {matrix: {x: [1, 2]}}}", "jobs: {b: {matrix: {x: [1, 3]}, renamed_from: a}}", {"a.1": "b.1"}),
        ("jobs: {a: {}}", "jobs: {a: {matrix: {x: {us: {renamed_from: a}, eu: }}}}", {"a": "a.us"}),
        (
            "jobs: {a: {matrix: {x: [usa], y: [1]}}}",
            "jobs: {a: {matrix: {x: {us: {renamed_from: a.usa}}, y: [1]}}}",
            {"a.usa.1": "a.us.1"},
        ),
        ("jobs: {a: {}}", "groups: {g: {jobs: {a: {renamed_from: a}}}}", {"a": "g.a"}),
        ("jobs: {a: {}}", "groups: {g: {jobs: {b: {renamed_from: a}, c: {renamed_from: d}}}}", {"a": "g.b"}),
        ("jobs: {a: {}}\ngroups: {g: {jobs: {a: }}}", "groups: {g: {jobs: {b: {renamed_from: a}}}}", {"g.a": "g.b"}),
        ("jobs: {a: {}}\ngroups: {g: {jobs: {a: }}}", "groups: {g: {jobs: {b: {renamed_from: /a}}}}", {"a": "g.b"}),
        ("groups: {g: {jobs: {a: }}}", "groups: {h: {jobs: {b: {renamed_from: g.a}}}}", {"g.a": "h.b"}),
        ("groups: {g: {jobs: {a: }}}", "jobs: {a: {renamed_from: g.a}}", {"g.a": "a"}),
        (
            "groups: {g: {jobs: {a: , b: }}}",
            "groups: {h: {renamed_from: g, jobs: {a: , c: {renamed_from: b}}}}",
            {"g.a": "h.a", "g.b": "h.c"},
        ),
    ],
)
def test_renamed_from_finds_the_stored_jobs(tmp_path, before, after, expected):
    stored = load_records(tmp_path, before, {})
    definitions = load_valid_project(tmp_path, DEFAULTS + after)
    renames, errors = plan_renames(stored, definitions, None)
    assert ({old_name: name for old_name, name, *_ in map(astuple, renames)}, errors) == (expected, [])
    renamed = {expected.get(name, name): record for name, record in stored.items()}
    for records in (renamed, load_records(tmp_path, after, renamed)):
        assert plan_renames(records, definitions, None) == ([], [])


def test_a_renamed_matrix_gives_one_warning_and_a_new_value_gives_none(tmp_path):
    stored = load_records(tmp_path, "jobs: {a: {matrix: {x: [1, 2]}}}", {})
    assert not list(find_undeclared_renames(stored, load_records(tmp_path, "jobs: {a: {matrix: {x: [3]}}}", stored)))
    ((_, warning),) = find_undeclared_renames(
        stored, load_records(tmp_path, "jobs: {b: {matrix: {x: [1, 2]}}}", stored)
    )
    assert "add `renamed_from: a` to b;" in warning


@pytest.mark.parametrize("job", ["3", "{matrx: {x: [1]}}", "{for_each: {x: [1]}}", "{matrix: {x: [a/b]}}"])
def test_an_invalid_matrix_job_keeps_its_stored_jobs(tmp_path, job):
    stored = load_records(tmp_path, "jobs: {a: {matrix: {x: [1]}}}", {})
    invalid = load_project(tmp_path, DEFAULTS + f"jobs: {{a: {job}}}")
    assert reconcile_jobs(stored, invalid, lambda _: None, NOW, False) == stored
