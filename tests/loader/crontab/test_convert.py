import os
import pwd
import re
import subprocess
import tempfile
from functools import partial
from pathlib import Path

import pytest
import tzlocal
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from tidegate.scheduler.loader.crontab.converter import convert_crontab
from tidegate.scheduler.loader.project_loader import load_definitions
from tidegate.scheduler.model.variables import expand_references, render_expandable
from tidegate.scheduler.templates.rendering import render_instance_template
from tidegate.signals.errors import InputError
from tidegate.signals.schedule.timeline import Timeline

CURRENT_USER = pwd.getpwuid(os.geteuid()).pw_name
NOW = 1_780_000_000
DOCS = Path(__file__).parents[3] / "docs" / "move-from-cron.md"


@pytest.fixture(autouse=True)
def host_environment(tmp_path):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path))
        patch.setenv("TZ", "Europe/Paris")
        tzlocal.reload_localzone()
        yield
    tzlocal.reload_localzone()


def convert_text(text, system=False):
    conversion = convert_crontab(text.encode(), system)
    assert yaml.safe_load(conversion.yaml) == conversion.jobs
    assert all(note in conversion.yaml and note.isprintable() for note in conversion.notes)
    return conversion


def load_jobs(text):
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory, "tidegate.yaml")
        path.write_text(text)
        definitions = load_definitions(path, NOW)
    assert definitions.errors == []
    return definitions.jobs


def run_job(job):
    (step,) = job.steps
    timeline = Timeline.from_schedule(job.schedule)
    render_template = partial(
        render_instance_template, job=job.name, instance=timeline.find_after(0), timeline=timeline
    )
    expandable = {name: render_expandable(value, render_template) for name, value in step.env.items()}
    env = os.environ | {name: expand_references(value, os.environ) for name, value in expandable.items()}
    command = [*step.shell, step.run]
    return subprocess.run(command, cwd=step.cwd, env=env, input="", capture_output=True, text=True, check=True).stdout


def collect_outputs(text):
    return [run_job(job) for job in load_jobs(convert_text(text).yaml).values()]


def test_a_job_keeps_crons_defaults(tmp_path):
    job = load_jobs(convert_text("30 2 * * MON-fri pwd").yaml)["pwd"]
    assert (job.catchup, job.parallel, job.schedule.timezone) == ("none", None, "Europe/Paris")
    assert run_job(job) == f"{tmp_path}\n"


def test_settings_apply_only_to_later_lines():
    show = '@daily echo "$ALL,$SOME"\n'
    assert collect_outputs(f"ALL=a\n{show}SOME=1\n{show}SOME=2\n{show}") == ["a,\n", "a,1\n", "a,2\n"]


@pytest.mark.parametrize(
    ("setting", "value"),
    [
        ("V = two words  ", "two words"),
        ("V=' padded '", " padded "),
        ('"V"="it\'s"', "it's"),
        ("V=", ""),
        ('V=""', ""),
        ("V=$HOME/bin:~/bin # kept", "$HOME/bin:~/bin # kept"),
        ("V={{ job }}{{{% raw %}{# x", "{{ job }}{{{% raw %}{# x"),
        ("V=~/bin:${HOME}:$$:${{ job }}:${#x}$", "~/bin:${HOME}:$$:${{ job }}:${#x}$"),
        ("V=0300", "0300"),
        ("V=no", "no"),
        ("V=null", "null"),
        (r"V=50%\%", r"50%\%"),
    ],
)
def test_values_are_passed_literally(setting, value):
    assert collect_outputs(f'{setting}\n@daily printf \\%s "$V"') == [value]


@pytest.mark.parametrize(
    ("command", "output"),
    [
        (r"echo 100\% # not a comment to cron", "100%\n"),
        ("cat%Joe,%%It's $HOME `id`%", "Joe,\n\nIt's $HOME `id`\n"),
        (r"cat%a\%b\n%c", "a%b\\n\nc\n"),
        ("cat%", ""),
        ("cat%%", "\n"),
        ('read a; read b; echo "$b$a" # swap%1%2', "21\n"),
        (r"cat; : \\%x", "x\n"),
        ("echo '{{ job }}'", "{{ job }}\n"),
    ],
)
def test_percent_signs_and_standard_input(command, output):
    assert collect_outputs(f"* * * * * {command}") == [output]


def test_shell_and_home_settings():
    crontab = "@daily echo $0\nSHELL=/bin/bash\nHOME=/usr\n@daily echo $0 $PWD\n@daily echo $0 $(cat)%in"
    assert collect_outputs(crontab) == ["/bin/sh\n", "/bin/bash /usr\n", "/bin/bash in\n"]


def test_cron_tz_moves_the_schedule_and_tz_only_the_environment():
    jobs = load_jobs(
        convert_text("TZ=Asia/Tokyo\n@daily a\nCRON_TZ=America/Lima\n@daily b\nCRON_TZ=\n@daily c").yaml
    ).values()
    assert [job.schedule.timezone for job in jobs] == ["Europe/Paris", "America/Lima", "Europe/Paris"]
    assert {job.steps[0].env["TZ"] for job in jobs} == {"Asia/Tokyo"}


def test_a_machine_with_no_zone_name_gets_a_note(monkeypatch):
    monkeypatch.setattr("tidegate.scheduler.loader.crontab.converter.get_localzone_name", lambda: None)
    conversion = convert_text("@daily a")
    assert conversion.jobs["timezone"] == "UTC"
    assert "time zone" in conversion.notes[0]


def test_names_are_readable_and_unique():
    commands = {
        "backup": "/usr/local/bin/backup.sh --full >/dev/null 2>&1",
        "backup-2": "~/backup-2",
        "backup-3": "nice -n 19 flock -n /tmp/b.lock ./Backup.sh",
        "manage-clearsessions": "cd /srv && . venv/bin/activate && DEBUG=0 python3 manage.py clearsessions",
        "cron-daily": "test -x /usr/sbin/anacron || { cd / && run-parts --report /etc/cron.daily; }",
        "отчёт": "$HOME/отчёт.sh",
        "報" * 20: "報" * 50,
        "job": ":",
    }
    assert list(load_jobs(convert_text("".join(f"@daily {command}\n" for command in commands.values())).yaml)) == list(
        commands
    )


def test_comments_stay_above_their_jobs():
    text = convert_text("# first\n@daily a\n\n# second\u2028b: c\x1b\n@daily b\n# last").yaml
    assert "  # first\n  a:\n" in text
    assert "  # second\\u2028b: c\\x1b\n  b:\n" in text
    assert text.endswith("# last\n")


@pytest.mark.parametrize(
    ("line", "expected", "crons"),
    [
        ("@reboot ./start.sh", "@reboot ./start.sh", []),
        ("MAILTO=ops@example.com", "MAILTO=ops@example.com", []),
        ("RANDOM_DELAY=5", "RANDOM_DELAY", []),
        ("LOGNAME=other", "LOGNAME", []),
        ("a.b=c", "a.b=c", []),
        ("0 0 31 2 * ./off.sh", "never fires", []),
        ("~ 2~4 * * * ./spread.sh", "random", ["0 2 * * *"]),
        ("-1 2 * * * -n ./quiet.sh", "-n", ["1 2 * * *"]),
        ("0 22-2 * * * x", "hour `22-2` wraps around here, but matches nothing", ["0 22-2 * * *"]),
        ("0 0 * * mon-sun x", "matches nothing", ["0 0 * * mon-sun"]),
        ("0 0 * nov-feb * x", "matches nothing", ["0 0 * nov-feb *"]),
        ("0 22-2,12 * * * x", "means `12` to Debian's cron", ["0 22-2,12 * * *"]),
        ("0 0 * * 5#2 x", "means `5` to Debian's cron", ["0 0 * * 5#2"]),
        ("0 0 * * 5#2,1 x", "means `5` to Debian's cron", ["0 0 * * 5#2,1"]),
        ("0 0 L * * x", "refuses", ["0 0 l * *"]),
        ("0 0 15W * * x", "refuses", ["0 0 15w * *"]),
        ("0 0 * * 5L x", "refuses", ["0 0 * * 5l"]),
        ("0 0 ? * 1 x", "refuses", ["0 0 ? * 1"]),
        ("5/20 * * * * x", "refuses", ["5/20 * * * *"]),
        ("CRON_TZ=Asia/Tokyo", "Debian's cron used Europe/Paris", []),
        ("0 2 * * * echo\xa0a", "non-breaking space", ["0 2 * * *"]),
        (r"1 2 * * * echo \\", "backslash", ["1 2 * * *"]),
    ],
)
def test_each_difference_from_cron_gets_a_note(line, expected, crons):
    conversion = convert_text(f"\n{line}\n")
    (note,) = conversion.notes
    assert note.startswith("line 2: ") and expected in note
    assert [job.schedule.cron for job in load_jobs(conversion.yaml).values()] == crons


@pytest.mark.parametrize(
    "cron", ["*/7 1-23/5 */2 */5 */2", "0 0 1,15 jan-mar sun-sat", "0 5-5 * * 5-7", "0 0 * * 0-7", "0 0 31 * 1-7/2"]
)
def test_a_cron_with_debians_meaning_gets_no_note(cron):
    assert convert_text(f"{cron} x").notes == []


def test_another_users_line_is_disabled_and_changes_user_once_enabled(tmp_path, monkeypatch):
    conversion = convert_text(f"@daily {CURRENT_USER} true\nV=it's\n@daily alice cat; echo $V $PWD%in\n", system=True)
    assert list(load_jobs(conversion.yaml)) == ["true"]
    assert "alice" in conversion.notes[0]

    sudo = tmp_path / "sudo"
    sudo.write_text('#!/bin/sh\necho "$1 $2 $3 $4"; shift 4; HOME=/usr exec "$@"\n')
    sudo.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    enabled = load_jobs(re.sub(r"(?m)^  # (?!NOTE)", "  ", conversion.yaml))
    assert run_job(enabled["cat"]) == "-n -H -u alice\nin\nit's /usr\n"


@pytest.mark.parametrize(
    ("line", "system", "cause"),
    [
        ("0 2 * * ./four-fields.sh", False, "five time fields"),
        ("0 0 2 * * * x", False, "more than five"),
        ("61 2 * * * x", False, "61"),
        ("0\xa02 * * * x", False, "column 2 has a non-breaking space"),
        ("```cron", False, "Markdown code fence"),
        ("@sometimes x", False, "@sometimes"),
        ("export A=b", False, "NAME=value"),
        ('A="open', False, "quote"),
        ("CRON_TZ=Mars/Olympus", False, "Mars/Olympus"),
        ("@daily %input", False, "no command"),
        ("@daily a\0b", False, "NUL"),
        ("17 * * * * root cd / && run-parts /etc/cron.hourly", False, "add --system"),
        ("@daily /usr/bin/backup now", True, "omit --system"),
    ],
)
def test_a_malformed_line_is_named(line, system, cause):
    with pytest.raises(InputError, match=f"^line 2: .*{cause}"):
        convert_text(f"# fine\n{line}\n", system)


def test_undecodable_bytes_are_named():
    with pytest.raises(InputError, match=r"^line 2: .*UTF-8"):
        convert_crontab("# fine\n# café\n".encode("latin-1"), False)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_encodings_and_line_ends_change_nothing(encoding, line_end):
    text = "# café\nA='é'\n0 2 * * * cat%é\n"
    assert convert_crontab(text.replace("\n", line_end).encode(encoding), False) == convert_text(text)


def test_the_example_in_the_docs(monkeypatch):
    monkeypatch.setenv("HOME", "/home/ada")
    crontab, jobs_file = re.findall(r"```(?:crontab|yaml)\n(.*?)```", DOCS.read_text(), re.DOTALL)
    assert convert_text(crontab).yaml == jobs_file


PREFIXES = [
    "",
    "#",
    "A=",
    "HOME=",
    "SHELL=",
    "CRON_TZ=",
    "MAILTO=",
    "@reboot ",
    "1 2 3 4 ",
    *["@daily ", "* * * * * "] * 4,
]
FRAGMENTS = [*"%\\'\" \t#:=~*-/,{}$7é\x1b\x85\u2028\ufeff", "{{", "{%", "alice ", f"{CURRENT_USER} ", "null", "x.sh"]
FRAGMENT = st.sampled_from(FRAGMENTS) | st.characters(codec="utf-8")
LINE = st.builds(lambda prefix, fragments: prefix + "".join(fragments), st.sampled_from(PREFIXES), st.lists(FRAGMENT))


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.lists(LINE, max_size=4).map(lambda lines: "\n".join(lines).encode()) | st.binary(), st.booleans())
def test_any_input_gives_a_valid_jobs_file_or_an_input_error(data, system):
    try:
        conversion = convert_crontab(data, system)
    except InputError as error:
        assert str(error).startswith("line ")
    else:
        assert yaml.safe_load(conversion.yaml) == conversion.jobs
        assert list(load_jobs(conversion.yaml)) == list(conversion.jobs["jobs"])
