"""Random jobs files, generated from the key table, give valid jobs or located errors."""

import json
import random
from contextlib import suppress
from functools import cache
from itertools import product

import msgspec

from tests.loader.fuzz_values import ORDINARY_VALUES, UNUSUAL_VALUES
from tests.loader.projects import load_project
from tidegate import InputError
from tidegate.scheduler.loader import key_specs
from tidegate.scheduler.loader.matrix import DimensionType
from tidegate.scheduler.loader.value_types import Command, ListOf, MapOf, MappingType, Scalar
from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.model.job_selectors import SelectorIndex
from tidegate.scheduler.model.params import parse_params
from tidegate.scheduler.model.public_url import parse_public_url

UNUSUAL_NODES = [None, [], {}, [[]], [{}], [None], {"a": None}, {"a": {"a": ["a"]}}]
POD = {"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [{"name": "step", "env": [{"name": "A"}]}]}}
BASE_PROJECT = {
    "calendars": {"a": {"holidays": "US"}},
    "pools": {"a": "1"},
    "secrets": {"A": {"env": "B"}},
    "defaults": {"params": {"a": "1"}},
    "jobs": {
        "a": {"cron": "5 * * * *", "run": "true", "tags": ["a"], "owner": "a", "matrix": {"a": ["us", "eu"]}},
        "b": {"every": "14d", "start": "2026-01-01", "run": "true", "depends_on": [{"job": "a"}]},
        "c": {"cron": "0 6 * * *", "calendar": "a", "image": "a", "run": "true", "depends_on": [{"job": "b"}]},
    },
    "groups": {
        "g": {
            "cron": "0 2 * * *",
            "jobs": {"a": {"steps": [{"name": "a", "run": "true"}, {"name": "b", "run": "true", "after": "a"}]}},
        },
        "d": {"cron": "0 3 * * *", "dbt": {"manifest": "manifest.json", "sources": {"raw.clicks": "b"}}},
    },
}


def build_manifest():
    def build_node(resource_type, name, upstream_ids=(), **fields):
        return {
            "unique_id": f"{resource_type}.p.{name}",
            "resource_type": resource_type,
            "name": name,
            "package_name": "p",
            "fqn": ["p", name],
            "original_file_path": f"models/{name}.sql",
            "depends_on": {"nodes": upstream_ids},
            **fields,
        }

    microbatch = {"materialized": "incremental", "incremental_strategy": "microbatch", "event_time": "at"}
    nodes = [
        build_node("model", "a", ["source.p.clicks"], config=microbatch | {"batch_size": "day", "begin": "2026-01-01"}),
        build_node("model", "b", ["model.p.a"], tags=["a"]),
        build_node("test", "t", ["model.p.a", "model.p.b"]),
    ]
    return {
        "metadata": {"dbt_schema_version": "v12", "project_name": "p"},
        "nodes": {node["unique_id"]: node for node in nodes},
        "sources": {"source.p.clicks": build_node("source", "clicks", source_name="raw")},
    }


def unwrap_type(value_type):
    while hasattr(value_type, "value_type"):
        value_type = value_type.value_type
    return value_type


@cache
def list_accepted_values(parse):
    accepted_values = []
    for value in ORDINARY_VALUES:
        with suppress(InputError):
            parse(value)
            accepted_values.append(value)
    return accepted_values or ORDINARY_VALUES


def generate_value(value_type, rng):
    """Return a value for `value_type`. Most have the right shape, so that the checks after parsing run too."""
    if rng.random() < 0.2:
        return rng.choice(UNUSUAL_VALUES + UNUSUAL_NODES * 3)
    match unwrap_type(value_type):
        case Scalar(parse=parse):
            return rng.choice(list_accepted_values(parse))
        case Command(scalar=scalar, sequence=sequence):
            return generate_value(rng.choice([scalar, sequence]), rng)
        case ListOf(item=item):
            return [generate_value(item, rng) for _ in range(rng.randint(1, 2))]
        case MapOf(name=name, value=value):
            return {str(generate_value(name, rng)): generate_value(value, rng) for _ in range(rng.randint(1, 2))}
        case MappingType(keys=keys, required=required):
            names = [*required, *rng.sample(list(keys), rng.randint(1, min(2, len(keys))))]
            return {name: generate_value(keys[name].value_type, rng) for name in names}
        case DimensionType(keys_type=keys_type):
            return {value: generate_value(keys_type, rng) for value in rng.sample(["us", "eu", "a.b"], 2)}
        case other:
            assert other is key_specs.POD, f"add a generator for {other}"
            return POD | {rng.choice(list(POD)): {rng.choice(["labels", "containers"]): rng.choice(UNUSUAL_NODES)}}


def iter_mappings(value, value_type):
    """Yield each map of known keys in `value`, with its type."""
    match value, unwrap_type(value_type):
        case dict(), MappingType(keys=keys) as mapping_type:
            yield value, mapping_type
            for name, item in value.items():
                yield from iter_mappings(item, keys[name].value_type)
        case dict(), MapOf(value=item_type):
            for item in value.values():
                yield from iter_mappings(item, item_type)
        case list(), ListOf(item=item_type):
            for item in value:
                yield from iter_mappings(item, item_type)


def generate_project(rng):
    project = json.loads(json.dumps(BASE_PROJECT))
    mappings = list(iter_mappings(project, key_specs.MAIN_FILE))
    for mapping, mapping_type in rng.sample(mappings, rng.randint(1, 2)):
        for name in rng.sample(list(mapping_type.keys), rng.randint(1, 2)):
            mapping[name] = generate_value(mapping_type.keys[name].value_type, rng)
    return project


def load_and_validate(directory, project, manifest=None):
    text = json.dumps(project, ensure_ascii=False)
    definitions = load_project(directory, text.encode(), {"manifest.json": json.dumps(manifest or build_manifest())})
    assert all(problem.message.isprintable() and problem.line > 0 for problem in definitions.problems), text
    for job in definitions.jobs.values():
        assert msgspec.json.decode(msgspec.json.encode(job), type=JobDefinition) == job, text
    return definitions


def test_random_projects_load_or_have_errors(tmp_path):
    assert load_and_validate(tmp_path, BASE_PROJECT).errors == []
    results = [load_and_validate(tmp_path, generate_project(random.Random(seed))) for seed in range(120)]
    assert {bool(definitions.errors) for definitions in results} == {True, False}


def test_unusual_dbt_selectors_load_or_have_errors(tmp_path):
    for selector in UNUSUAL_VALUES:
        dbt = {"manifest": "manifest.json", "select": selector}
        load_and_validate(tmp_path, {"groups": {"d": {"period": "day", "dbt": dbt}}})


def test_unusual_dbt_configs_load_or_have_errors(tmp_path):
    project = {"groups": {"d": {"period": "day", "dbt": {"manifest": "manifest.json"}}}}
    for key, value in product(["batch_size", "begin", "lookback", "meta"], [None, -1, 10**30, ["a"], "9999-12-31"]):
        manifest = build_manifest()
        manifest["nodes"]["model.p.a"]["config"][key] = value
        load_and_validate(tmp_path, project, manifest)


def iter_parsers(value_type):
    """Yield each function that parses the text of `value_type` or of a value within it."""
    match unwrap_type(value_type):
        case Scalar(parse=parse):
            yield parse
        case ListOf(item=item):
            yield from iter_parsers(item)
        case MapOf(name=name, value=value):
            yield from (*iter_parsers(name), *iter_parsers(value))
        case MappingType(keys=keys):
            for key in keys.values():
                yield from iter_parsers(key.value_type)


def test_every_parser_returns_or_raises_input_error():
    index = SelectorIndex([])
    option_parsers = [parse_public_url, index.find_jobs, index.format_no_match, lambda text: parse_params([text])]
    for parse in dict.fromkeys([*iter_parsers(key_specs.MAIN_FILE), *option_parsers]):
        for value in UNUSUAL_VALUES:
            with suppress(InputError):
                parse(value)
