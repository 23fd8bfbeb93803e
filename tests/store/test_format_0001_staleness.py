"""The stamps that the upgrade derives from the executions of a store of format 0001."""

import pytest
import yaml
from freezegun import freeze_time

from tests.fixtures.format_0001.stored_project import UPGRADE_TIME, restore_project

pytestmark = pytest.mark.both_stores


@freeze_time(UPGRADE_TIME, tick=True)
def test_stale_instances_return_with_their_dependency(project):
    def load_and_get_stale(document):
        project.write(yaml.safe_dump(document)).run("pause", "ingest")
        return [row["instance"] for row in project.run_json("status", "report") if row["stale"]]

    restore_project("history", project.directory)
    document = yaml.safe_load(project.path.read_text())
    expected = load_and_get_stale(document)
    assert len(expected) == 1

    depends_on = document["jobs"]["report"].pop("depends_on")
    assert load_and_get_stale(document) == []
    document["jobs"]["report"]["depends_on"] = depends_on
    assert load_and_get_stale(document) == expected


@freeze_time(UPGRADE_TIME, tick=True)
def test_history_counts_as_version_1_and_keeps_its_marks(project):
    restore_project("history", project.directory)
    document = yaml.safe_load(project.path.read_text())
    rows = [row for row in project.run_json("status", "report") if row["state"] == "ok"]
    assert {project.run_json("show", "report", row["instance"])["version"] for row in rows} == {1}
    document["jobs"]["report"]["version"] = 2
    project.write(yaml.safe_dump(document))
    assert [row for row in project.run_json("status", "report") if row["stale"]] == [
        row | {"stale": True} for row in rows
    ]
    with project.open_api() as api, api.project.open_snapshot() as snapshot:
        for job, is_marked in (("feed", True), ("report", False)):
            signals = [signal for signal in snapshot.reader.read_signals(job, 0, 2**40) if signal.status == "OK"]
            assert {signal.started_at is None for signal in signals} == {is_marked}
