"""Events that change the jobs file."""

from msgspec.structs import replace

from tests.engine.events import Event
from tests.engine.job_factories import build_definitions, generate_random_edit, generate_random_rules, rename_job
from tidegate.dependency.rule import DependencyRule
from tidegate.scheduler.model.definitions import JobDefinition


class Edit(Event):
    """Replace all jobs."""

    weight = 0.5
    jobs: dict[str, JobDefinition]

    @classmethod
    def generate(cls, harness):
        return cls(generate_random_edit(harness.rng, harness.definitions, harness.initial_definitions).jobs)

    def apply(self, harness):
        harness.definitions = build_definitions(self.jobs, harness.definitions.settings)


class EditDependencies(Event):
    weight = 0.6
    job: str
    rules: tuple[DependencyRule, ...]

    @classmethod
    def generate(cls, harness):
        names = list(harness.initial_definitions.jobs)  # in this order, no rule creates a cycle
        name = harness.rng.choice(list(harness.definitions.jobs))
        return cls(name, generate_random_rules(harness.rng, name, names[: names.index(name)]))

    def apply(self, harness):
        jobs = harness.definitions.jobs
        Edit(jobs | {self.job: replace(jobs[self.job], upstreams=self.rules)}).apply(harness)


class RenameJob(Event):
    weight = 0.5
    old_name: str
    new_name: str
    declared: bool = True

    @classmethod
    def generate(cls, harness):
        name = harness.rng.choice(list(harness.definitions.jobs))
        return cls(name, f"{name}r", harness.rng.random() < 0.5)

    def apply(self, harness):
        arguments = self.old_name, self.new_name, self.declared
        harness.initial_definitions = build_definitions(
            rename_job(harness.initial_definitions.jobs, *arguments), harness.initial_definitions.settings
        )
        Edit(rename_job(harness.definitions.jobs, *arguments)).apply(harness)


class DeclareRename(Event):
    """Add `renamed_from` afterwards."""

    weight = 1
    old_name: str
    new_name: str

    @classmethod
    def generate(cls, harness):
        names = [name for name, job in harness.definitions.jobs.items() if name.endswith("r") and not job.renamed_from]
        return cls((name := harness.rng.choice(names))[:-1], name) if names else None

    def apply(self, harness):
        jobs = harness.definitions.jobs
        Edit(jobs | {self.new_name: replace(jobs[self.new_name], renamed_from=self.old_name)}).apply(harness)
