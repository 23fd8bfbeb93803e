"""`${NAME}` references and `env_file`."""

import pytest

DAY = "20260303"


def write_job(project, value, **keys):
    project.write({"job": {"period": "day", "env": {"VALUE": value}, "run": 'printf %s "$VALUE" > value', **keys}})


def run_and_read_value(project):
    project.run("rerun", "job", DAY)
    return (project.directory / "value").read_text()


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("${DATA}/out ${EMPTY}.", "/data $$ ${EMPTY}/out ."),
        ("${UNSET:-a b} ${EMPTY:-$$5} ${UNSET:-}", "a b $5 "),
        ("~/out ~/x", "/home/someone/out ~/x"),
        ("$$DATA $${DATA} 5$ $lower $1 $2b$12$ABcd", "$DATA ${DATA} 5$ $lower $1 $2b$12$ABcd"),
        ("${TG_INSTANCE}-{{ instance }} ${{ instance }}", f"{DAY}-{DAY} ${DAY}"),
        ("{{ '~/${DATA} $$ $DATA' }} {{ '$' }}{DATA}", "~/${DATA} $$ $DATA ${DATA}"),
        ("{% if job %}${EMPTY:-yes}{% else %}${UNSET}{% endif %}", "yes"),
    ],
)
def test_only_the_files_own_text_is_expanded(project, monkeypatch, value, expected):
    for name, text in {"DATA": "/data $$ ${EMPTY}", "EMPTY": "", "HOME": "/home/someone"}.items():
        monkeypatch.setenv(name, text)
    write_job(project, value)
    assert run_and_read_value(project) == expected


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("$DATA_DIR/out", "write ${DATA_DIR} for the variable's value, or $$DATA_DIR for a dollar sign"),
        ("${A:-$HOME}", "$HOME is ambiguous"),
        ("${DATA", "a reference is ${NAME} or ${NAME:-default}"),
        ("${A:?required}", "a reference is"),
        ("${A:-${B}}", "no braces in the default"),
    ],
)
def test_check_refuses_an_ambiguous_reference(project, value, message):
    write_job(project, value)
    assert message in project.run("check", code=2).output


def test_an_unset_variable_fails_the_attempt_and_is_named(project):
    write_job(project, "${UNSET}")
    assert "env VALUE: the variable UNSET is not set" in project.run("rerun", "job", DAY, code=1).output
    assert not (project.directory / "value").exists()


def test_an_expanded_value_never_reaches_the_state_directory(project, monkeypatch):
    monkeypatch.setenv("PASSWORD", "correct-horse")
    (project.directory / ".env").write_text("TOKEN=battery-staple")
    search = 'test "$VALUE$TOKEN"; if grep -rlD skip -e "$VALUE" -e "$TOKEN" .tidegate; then exit 1; fi'
    write_job(project, "${PASSWORD}", env_file=".env", run=search)
    project.run("rerun", "job", DAY)


def test_env_file_is_read_at_each_attempt_and_env_overrides_it(project, monkeypatch):
    monkeypatch.setenv("REGION", "inherited")
    write_job(project, "${REGION}", env_file=".env", run='printf %s "$VALUE $REGION $LITERAL" > value')
    for region in ("eu", "us"):
        text = f"\ufeff# comment\r\nexport REGION = {region}\r\n\r\nVALUE=overridden\r\nLITERAL='${{HOME}} é'\r\n"
        (project.directory / ".env").write_bytes(text.encode())
        assert run_and_read_value(project) == f"{region} {region} ${{HOME}} é"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "No such file or directory"),
        (b"A=1\n\nsecret words\n", "line 3 is not NAME=value"),
        (b"A='secret\n", "line 1 is not NAME=value"),
        (b"TG_JOB=secret", "line 1 has a name that starts with TG_"),
        ("A=secret".encode("utf-16"), "it is not UTF-8"),
        (b"A=secret\n" * 200_000, "The limit is 1,000,000 bytes"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_invalid_env_file_fails_the_attempt_without_quoting_it(project, content, message):
    if content:
        (project.directory / ".env").write_bytes(content)
    write_job(project, "", env_file=".env")
    output = project.run("rerun", "job", DAY, code=1).output
    assert message in output
    assert "secret" not in output
