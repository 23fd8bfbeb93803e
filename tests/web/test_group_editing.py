"""The dependency editor on the jobs of groups and matrices."""

import pytest
from playwright.sync_api import expect

from tidegate import InputError
from tidegate.scheduler.operations import dependency_editor
from tidegate.scheduler.operations.dependency_entries import Upstream

JOBS_FILE = """\
defaults: {period: day, run: 'true'}
jobs:
  feed: {}
  extract: {}
  ingest: {matrix: {region: [us, eu]}}
  export:
    matrix: {region: {us: {}, eu: {}, ap: {depends_on: [feed]}}}
    depends_on: [ingest]  # by region
groups:
  sales:
    depends_on: [feed]
    jobs:
      extract:
      clean: {}
      load:
        depends_on:
          - clean  # the sibling
"""


def read_dependencies(project, job):
    with project.open_api() as tidegate, tidegate.project.open_snapshot() as snapshot:
        return dependency_editor.read_dependencies(tidegate.project, snapshot, job)


def save_upstreams(project, job, *upstreams):
    version = read_dependencies(project, job).version
    with project.open_api() as tidegate:
        return dependency_editor.save_edit(tidegate.project, job, upstreams, version, "someone")


def test_a_job_lists_its_own_entries_apart_from_those_of_its_group(project):
    dependencies = read_dependencies(project.write(JOBS_FILE), "sales.load")
    assert (dependencies.upstreams, dependencies.inherited) == ([Upstream("sales.clean")], [Upstream("feed")])
    assert [need.job for need in dependencies.coming[0].needs] == ["feed", "sales.clean"]


@pytest.mark.parametrize(
    ("job", "upstreams", "before", "after"),
    [
        ("sales.load", [Upstream("sales.clean", "-1d")], "- clean  #", "- {job: clean, over: -1d}  #"),
        ("sales.clean", [Upstream("extract")], "clean: {}", "clean: {depends_on: [/extract]}"),
        ("sales.clean", [Upstream("sales.extract")], "clean: {}", "clean: {depends_on: [sales.extract]}"),
        ("sales.extract", [Upstream("clean")], "      extract:", "      extract: {depends_on: [clean]}"),
        ("ingest.us", [Upstream("sales")], "[us, eu]}}", "[us, eu]}, depends_on: [sales]}"),
    ],
)
def test_an_edit_rewrites_only_the_entry(project, job, upstreams, before, after):
    edit = save_upstreams(project.write(JOBS_FILE), job, *upstreams)
    assert (project.path.read_text(), edit.problems) == (JOBS_FILE.replace(before, after), [])


def test_an_edit_of_a_matrix_job_lists_the_jobs_that_it_affects(project):
    edit = save_upstreams(project.write(JOBS_FILE), "export.eu", Upstream("ingest", "-1d"))
    assert project.path.read_text() == JOBS_FILE.replace("[ingest]", "[{job: ingest, over: -1d}]")
    assert edit.affected_jobs == ["export.us", "export.eu"]
    assert [need.job for need in edit.coming[0].needs] == ["ingest.eu"]
    with pytest.raises(InputError, match="one of its matrix values"):
        save_upstreams(project, "export.ap")


def test_an_edit_that_restores_the_dependencies_of_the_group_is_refused(project):
    project.write(JOBS_FILE.replace("clean: {}", "clean: {depends_on: null}"))
    with pytest.raises(InputError, match="by hand"):
        save_upstreams(project, "sales.clean", Upstream("ingest"))


def test_the_page_names_the_matrix_and_the_dependencies_of_the_group(project, serve, page):
    project.write(JOBS_FILE)
    server = serve()
    page.goto(server.link)
    page.goto(f"{server.url}/jobs/sales.load/dependencies")
    expect(page.locator("#editor")).to_contain_text("Through its group, it also waits for feed")
    page.goto(f"{server.url}/jobs/export.us/dependencies")
    expect(page.locator("main")).to_contain_text("applies to the whole matrix: export.us, export.eu.")
    page.get_by_label("Job to wait for").fill("sales")
    page.get_by_role("button", name="Add upstream").click()
    expect(page.locator("#preview")).to_contain_text("It changes 2 jobs of the matrix")
    page.get_by_role("button", name="Save to the file").click()
    expect(page.locator("main")).to_contain_text("Saved to")
    assert project.path.read_text() == JOBS_FILE.replace("[ingest]", "[ingest, sales]")
