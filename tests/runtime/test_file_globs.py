import pytest

from tidegate.scheduler.templates.file_condition import has_matching_file


@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("in/part-*.csv", True),
        ("in/part-?.csv", True),
        ("**/part-[0-9].csv", True),
        ("{directory}/in/*.csv", True),
        ("../project[[]1]/in/*.csv", True),
        ("in/report[final].txt", True),
        ("in/*.json", False),
        ("in/*.tmp", False),
        ("in/*.link", False),
        ("missing/*", False),
    ],
)
def test_a_file_condition_is_a_path_or_a_glob(tmp_path, pattern, expected):
    directory = tmp_path / "project[1]"
    (directory / "in").mkdir(parents=True)
    for name in ("part-1.csv", "report[final].txt", ".upload.tmp"):
        (directory / "in" / name).touch()
    (directory / "in" / "dangling.link").symlink_to("absent")
    assert has_matching_file(directory, directory / pattern.format(directory=directory)) == expected


def test_a_glob_releases_its_instance(project):
    condition = {"file": "{{ instance }}-*.csv", "max_wait": "1s", "poll": "1s"}
    project.write({"load": {"period": "day", "depends_on": [condition], "run": "true"}})
    project.create_file("20260302-a.csv")
    project.run("run", "load", "20260302")
    assert "20260303-*.csv does not exist" in project.run("why", "load", "20260303", code=None).stdout
    assert "does not exist" not in project.run("why", "load", "20260302", code=None).stdout
    assert project.get_states("load") == {"20260302": "ok"}
