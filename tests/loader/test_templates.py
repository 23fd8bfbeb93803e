import subprocess
import sys

import pytest

from tidegate.scheduler.templates.rendering import render_instance_template
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.timeline import Timeline
from tidegate.signals.schedule.validation import make_schedule

TIMELINE = Timeline.from_schedule(make_schedule("5 * * * *", None, "America/New_York"))


def render_for_instance(template):
    return render_instance_template(template, "ingest", TIMELINE.find_by_id("2026110101b"), TIMELINE)


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ job }}/{{ instance }}", "ingest/2026110101b"),
        ("{{ window.start.isoformat() }}", "2026-11-01T01:00:00-04:00"),
        ("{{ window['end'].isoformat() }}", "2026-11-01T01:00:00-05:00"),
        ("{{ fires_at.in_timezone('UTC').format('HH:mm') }}", "06:05"),
        ("{{ (window.end - window.start).in_minutes() }}", "60"),
        ("{{ '%02d' % window.end.hour }} {{ '%d'|format(window.end.int_timestamp * 1000) }}", "01 1793512800000"),
        ("{{ '{:%Y}-{:>3}'.format(fires_at, 2 ** 3) }} {{ '7'.zfill(3) }}", "2026-  8 007"),
        ("{% set a, b = 1, 2 %}{{ a + b if a is odd }}{{ 1.26|round(1) }}", "31.3"),
        ("{% for n in range(3) if n %}{{ n }}{{ ',' if not loop.last }}{% endfor %}", "1,2"),
        ('{"job": {{ job|tojson }}, "x": "<&>"}\n', '{"job": "ingest", "x": "<&>"}\n'),
        ("a  {{- job -}}  b {# note #}\n", "aingestb \n"),
        ('${HOME} {"a": {"b": 1}}', '${HOME} {"a": {"b": 1}}'),
    ],
)
def test_rendering(template, expected):
    assert render_for_instance(template) == expected


@pytest.mark.parametrize(
    ("template", "expected"),
    [
        ("{{ nope }}", "undefined"),
        ("{% if false %}{{ nope }}{% endif %}", "undefined"),
        ("{{ window.start.nope }}", "no attribute 'nope'"),
        ("{{ window }}", "window.start"),
        ("{{ window.start.to_date_string }}", "call it"),
        ("{{ [1]|unique }}", "join"),
        ("{{ job", "end of template"),
        ("{{ job }}/{{ instance", "end of template"),
        ("{{ 1 / 0 }}", "division by zero"),
        ("{{ '%c' % 0 }}", "NUL"),
        ("{{ job.__class__ }}", "unsafe"),
        ("{{ window._instance }}", "unsafe"),
        ("{{ '{0.__class__}'.format(job) }}", "unsafe"),
        ("{{ fires_at.now() }}", "unsafe"),
        ("{{ lipsum(10 ** 9) }}", "undefined"),
        ("{% include 'x' %}", "only tags"),
        ("{% macro m() %}{{ m() }}{% endmacro %}", "only tags"),
        ("{% for x in [1] recursive %}{{ loop([1]) }}{% endfor %}", "only tags"),
        ("{{ job|center(999999999) }}", "no filter"),
        ("{% for a in range(999999999999) %}{% endfor %}", "too often"),
        ("{% set r = range(999) %}" + "{% for a in r %}" * 5 + "{% endfor %}" * 5, "too often"),
        ("{% for a in range(4000) %}" + "x" * 9000 + "{% endfor %}", "longer than"),
        ("{% set a = 'x' %}" + "{% set a = a ~ a %}" * 60, "too large"),
        ("{% set a = [] %}" + "{% set a = [a, a] %}" * 60 + "{{ a }}", "too large"),
        ("{% set a = 9 %}" + "{% set a = a * a %}" * 60, "too large"),
        ("{{ (fires_at.add(years=7000) - fires_at)|list }}", "too large"),
        ("{{ 9 ** (9 ** 9) }}", "too large"),
        ("{{ 'x' * 99999999999 }}", "too large"),
        ("{{ 99999999999 * [1] }}", "too large"),
        ("{{ job.ljust(99999999999) }}", "too large"),
        ("{{ 1|round(precision=999999999, method='ceil') }}", "too large"),
        ("{{ [1]|tojson(99999999999) }}", "no arguments"),
        ("{{ '%99999999999d' % 1 }}", "width"),
        ("{{ '%*d'|format(99999999999, 1) }}", "width"),
        ("{{ '%99999999999d' is divisibleby 1 }}", "width"),
        ("{{ '{:99999999999}'.format(1) }}", "width"),
        ("{{ '{:{}}'.format(1, 99999999999) }}", "width"),
        ("{{ " + "(" * 5000 + "1" + ")" * 5000 + " }}", "too deeply"),
        ("{{ 1 }}" * 5000, "longer than"),
    ],
    ids=lambda value: value[:40],
)
def test_invalid_templates_are_rejected(template, expected):
    with pytest.raises(InputError, match=expected):
        render_for_instance(template)


def test_a_file_without_templates_needs_no_heavy_import(tmp_path):
    path = tmp_path / "tidegate.yaml"
    path.write_text("jobs: {a: {cron: '@daily', start: 2026-01-01, run: x, env: {A: '${B}'}}}")
    program = (
        "import sys; from tidegate.scheduler.loader.project_loader import load_definitions;"
        "print(*load_definitions(sys.argv[1], 1.8e9).jobs, *{'jinja2', 'pendulum'} & set(sys.modules))"
    )
    assert subprocess.check_output([sys.executable, "-c", program, path], text=True) == "a\n"
