"""Another state directory, with its own jobs file, is pointed at the store."""

import tempfile
from pathlib import Path

from tests.engine.events import Event
from tests.engine.job_factories import build_definitions, generate_random_edit, generate_random_job
from tidegate.scheduler.model.definitions import JobDefinition
from tidegate.scheduler.project.state_directory import StateDirectory
from tidegate.scheduler.project.store_ownership import Ownership
from tidegate.scheduler.store import Store
from tidegate.signals.errors import InputError


class SecondProject(Event):
    """It tries to lead while the scheduler is down. If it is accepted, what it loads must change no stored job."""

    weight = 0.2
    jobs: dict[str, JobDefinition]

    @classmethod
    def generate(cls, harness):
        rng, definitions = harness.rng, harness.definitions
        edited_jobs = generate_random_edit(rng, definitions, harness.initial_definitions).jobs
        return cls(rng.choice([definitions.jobs, edited_jobs, {"other": generate_random_job(rng, "other", [])}]))

    def apply(self, harness):
        stored_jobs = _read_stored_jobs(harness)
        if not stored_jobs:
            return  # the first directory to use a store owns it
        own_definitions, definitions = harness.definitions, build_definitions(self.jobs, harness.definitions.settings)
        store = Store(harness.store.database)
        with tempfile.TemporaryDirectory() as directory, store.open_read_transaction() as session:
            ownership = Ownership(store, session, StateDirectory(Path(directory)), definitions)
            may_serve = _is_accepted(lambda: ownership.validate_same_project(require_jobs=True))
            may_run_command = _is_accepted(ownership.validate_command)
        assert may_serve == bool(stored_jobs.keys() & self.jobs.keys()), "`serve` needs a shared job, and no more"
        assert may_run_command or self.jobs != stored_jobs, "a second project with the stored jobs was refused"
        if may_run_command:
            harness.definitions = definitions
            harness.restart_engine()
            harness.run_iteration()
            assert _read_stored_jobs(harness) == stored_jobs, "a second project changed the definitions"
            harness.definitions = own_definitions
        harness.restart_engine()


def _read_stored_jobs(harness):
    return {name: record.definition for name, record in harness.reader.read_jobs().items() if not record.removed}


def _is_accepted(validate):
    try:
        validate()
    except InputError:
        return False
    return True
