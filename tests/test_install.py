"""The built package, installed with no extras in an environment of its own, and used away from the checkout."""

import json
import os
import re
import shutil
import subprocess
import sys
import tomllib
import urllib.request
import zipfile
from pathlib import Path

from tests.polling import wait_until

ROOT = Path(__file__).parents[1]
SOURCE_DIRECTORIES = ("signals", "dependency", "scheduler")


def run_checked(*arguments, **options):
    completed = subprocess.run(arguments, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True, **options)
    assert completed.returncode == 0, completed.stdout
    return completed.stdout


def build_wheel(temporary_directory):
    """Build the sdist from a copy of the checkout and the wheel from the sdist, and return the wheel's path."""
    source = temporary_directory / "source"
    for name in (*SOURCE_DIRECTORIES, "tidegate", "config", "docs"):
        shutil.copytree(ROOT / name, source / name, symlinks=True)
    for name in ("pyproject.toml", "MANIFEST.in", "README.md", "CHANGELOG.md"):
        shutil.copy(ROOT / name, source)
    assert not re.search(r"\w+Warning", run_checked(sys.executable, "-m", "build", source))
    (wheel,) = source.glob("dist/*.whl")
    expected = {
        f"tidegate/{file.relative_to(source)}" for name in SOURCE_DIRECTORIES for file in list_files(source / name)
    }
    expected |= {str(file.relative_to(source)) for file in list_files(source / "tidegate")}
    assert {name for name in zipfile.ZipFile(wheel).namelist() if ".dist-info/" not in name} == expected
    return wheel


def list_files(directory):
    return [file for file in directory.rglob("*") if file.is_file() and file.suffix != ".pyc"]


def check_the_web_page(directory, env):
    log = directory / "serve.log"
    with log.open("w") as file:
        service = subprocess.Popen(["tidegate", "serve", "--port", "0"], cwd=directory, env=env, stderr=file)
    try:
        link = wait_until(lambda: re.search(r"(http://[^/]+)\S+ \(", log.read_text()))
        browser = urllib.request.build_opener(urllib.request.ProxyHandler({}), urllib.request.HTTPCookieProcessor())
        page = browser.open(link[0].removesuffix(" (")).read().decode()
        assets = re.findall(r'"(/static/[^"]+)"', page)
        assert "hourly" in page and assets
        assert all(browser.open(link[1] + asset).read() for asset in assets)
    finally:
        service.terminate()
        service.wait()


def check_completion(directory, env):
    script = """
        eval "$(tidegate completion bash)"
        COMP_WORDS=(tidegate run da) COMP_CWORD=2
        _tidegate_completion tidegate
        echo "${COMPREPLY[@]}"
    """
    assert run_checked("bash", "-c", script, cwd=directory, env=env) == "daily\n"


def check_missing_extras(directory, env):
    for variable, url, extra in (
        ("TIDEGATE_DATABASE", f"postgresql:///jobs?host={directory.parent}", "postgres"),
        ("TIDEGATE_BROKER", f"redis+socket://{directory.parent}/redis.sock", "celery"),
    ):
        completed = subprocess.run(
            ["tidegate", "run", "hourly"], cwd=directory, env=env | {variable: url}, capture_output=True
        )
        assert completed.returncode == 2
        assert re.search(f"install.*{extra}|{extra}.*install", completed.stderr.decode()), completed.stderr


def test_unreleased_changes_have_a_version_of_their_own():
    """pip does not replace an installed release with a wheel of the same version."""
    version = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["version"]
    headings = re.findall(r"^## (.+)", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)
    assert version not in headings[1:]


# One test, since parallel test processes would each build and install again.
def test_the_wheel(tmp_path):
    wheel, venv, project_directory = build_wheel(tmp_path), tmp_path / "venv", tmp_path / "mes données"
    run_checked(sys.executable, "-m", "venv", "--without-pip", venv)
    run_checked(sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-compile", wheel)
    project_directory.mkdir()
    env = {"PATH": f"{venv / 'bin'}{os.pathsep}{os.defpath}", "LANG": "C"}

    def run_tidegate(line):
        return run_checked("tidegate", *line.split(), cwd=project_directory, env=env)

    assert run_tidegate("--version") == f"tidegate {wheel.name.split('-')[1]}\n"
    run_tidegate("init")
    assert "jobs" in json.loads((project_directory / "tidegate.schema.json").read_text())["properties"]
    assert run_tidegate("check") == "2 jobs, no errors\n"
    assert "25 ok" in run_tidegate("run daily --upstream")
    check_the_web_page(project_directory, env)
    check_completion(project_directory, env)
    check_missing_extras(project_directory, env)
