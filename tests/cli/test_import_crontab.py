"""`import-crontab`, from the crontab to a job that fires."""

import getpass
import json
from subprocess import PIPE

import pytest
import tzlocal
import yaml

CRONTAB = r"""MAILTO=ops@example.org
GREETING=hello
0 2 * * * echo "$GREETING 100\%" > first
GREETING=bye
CRON_TZ=Asia/Tokyo
0 10 * * * cat > second%one%two
@reboot start-things
"""


@pytest.fixture(autouse=True)
def home(project):
    directory = project.directory / "home"
    directory.mkdir()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(directory))
        patch.setenv("TZ", "Europe/Paris")
        tzlocal.reload_localzone()
        yield directory
    tzlocal.reload_localzone()


def import_crontab(project, text, *flags, code=0):
    (project.directory / "crontab").write_text(text)
    result = project.run("import-crontab", "crontab", *flags, code=code)
    project.write(result.stdout)
    return result


def test_imported_jobs_fire_as_cron_would(project, home):
    result = import_crontab(project, CRONTAB)
    for unsupported_entry in ("MAILTO", "@reboot"):
        assert unsupported_entry in result.stderr
        assert any(unsupported_entry in line for line in result.stdout.splitlines() if line.lstrip().startswith("#"))
    project.serve_once("2026-03-01 12:00")
    project.serve_once("2026-03-03 01:00")  # 02:00 in Paris, and 10:00 in Tokyo
    assert (home / "first").read_text() == "hello 100%\n"
    assert (home / "second").read_text() == "one\ntwo\n"
    assert project.get_states("echo") == {"20260302": "skipped", "20260303": "ok"}


@pytest.mark.parametrize(
    "command", ["false | true; false; echo $V > out", "nohup sh -c 'sleep 0.7; echo $V > out' >/dev/null 2>&1 &"]
)
def test_a_command_keeps_crons_shell_options_and_finishes_in_the_background(project, home, command):
    import_crontab(project, f"V=~/$HOME\n0 2 * * * {command}\n")
    project.run("run", *project.run_json("check")["jobs"])
    assert (home / "out").read_text() == "~/$HOME\n"


def test_another_users_line_does_not_run(project):
    result = import_crontab(
        project, f"0 2 * * * {getpass.getuser()} own-job\n0 3 * * * someone other-job\n", "--system"
    )
    assert project.run_json("check")["jobs"] == ["own-job"]
    assert "someone" in result.stderr


def test_standard_input_and_json(project):
    text = import_crontab(project, CRONTAB).stdout
    piped = project.spawn_command("import-crontab", "-", "--json", stdin=PIPE, stdout=PIPE)
    assert json.loads(piped.communicate(CRONTAB.encode())[0]) == yaml.safe_load(text)


def test_bad_input_prints_no_jobs_file(project):
    result = import_crontab(project, "0 2 * * * fine\n61 2 * * * late\n", code=2)
    assert (result.stdout, "line 2" in result.stderr) == ("", True)
    project.run("import-crontab", "nowhere", code=2)
