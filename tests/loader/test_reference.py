"""The JSON Schema and the reference page agree with the loader."""

import json
import re

import pytest
import yaml
from jsonschema import Draft202012Validator

from tests.loader.projects import ROOT, load_project, load_valid_project
from tidegate.scheduler.loader.json_schema import build_json_schema
from tidegate.scheduler.templates.rendering import render_instance_template
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.schedule.validation import make_schedule

PAGE = (ROOT / "docs" / "jobs-file.md").read_text()
GROUPS_PAGE = (ROOT / "docs" / "groups.md").read_text()
VALIDATOR = Draft202012Validator(build_json_schema())


def parse_as_json(text):
    """Return the YAML `text` as an editor parses it, with dates as strings."""
    return json.loads(json.dumps(yaml.safe_load(text), default=str))


def test_the_published_schema_is_current():
    Draft202012Validator.check_schema(build_json_schema())
    published = json.loads((ROOT / "config" / "tidegate.schema.json").read_text())
    assert published == build_json_schema(), (
        "run python -m tidegate.scheduler.loader.json_schema > config/tidegate.schema.json"
    )


@pytest.mark.parametrize(
    "example", re.findall(r"```yaml\n(.*?)```", PAGE + GROUPS_PAGE, re.DOTALL), ids=lambda text: text[:20]
)
def test_the_examples_load_and_match_the_schema(tmp_path, example):
    load_valid_project(tmp_path, example)
    VALIDATOR.validate(parse_as_json(example))


@pytest.mark.parametrize(
    "keys", ["retrys: 1", "retries: -1", "catchup: some", "timeout: 30", "env: {TG_A: b}", "depends_on: {jobs: a}"]
)
def test_the_schema_rejects_what_the_loader_does(tmp_path, keys):
    text = f"jobs: {{a: {{period: day, run: x, {keys}}}}}"
    assert load_project(tmp_path, text).errors
    assert not VALIDATOR.is_valid(parse_as_json(text))


def test_every_key_is_documented():
    schema = build_json_schema()
    keys = {key for mapping in (schema, *schema["$defs"].values()) for key in mapping["properties"]}
    assert {key for key in keys if f"`{key}`" not in PAGE} == set()


def test_the_template_examples_give_their_results():
    timeline = Timeline.from_schedule(make_schedule("0 2 * * *", None, "UTC"))
    examples = dict(re.findall(r"^\| `(\{.*)` \| `(.*)` \|$", PAGE, re.MULTILINE))
    assert examples
    assert {
        text: render_instance_template(text, "a", timeline.find_by_id("20260303"), timeline) for text in examples
    } == examples
