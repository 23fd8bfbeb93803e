"""The store goes back to a backup, while the clock and the jobs file do not."""

from copy import deepcopy

from tests.engine.events import Event
from tests.engine.events.requests import SetPaused, Submit
from tests.engine.events.runtime import EndProcess, Tick
from tidegate.scheduler.store.tables import metadata
from tidegate.scheduler.store.writer import Writer

_FORGOTTEN_EVENT_KINDS = (EndProcess, EndProcess, Tick, Submit, SetPaused)


class RestoreBackup(Event):
    """Take a backup, apply `forgotten_event_count` random events, and restore it with every process gone."""

    weight = 0.2
    forgotten_event_count: int = 0

    @classmethod
    def generate(cls, harness):
        return cls(harness.rng.randrange(8))

    def apply(self, harness):
        store, invariants = harness.store, harness.invariants
        tables = [table for table in metadata.sorted_tables if table.name != "lease"]
        with store.database.open_transaction() as connection:
            rows_by_table = {table: connection.execute(table.select()).mappings().all() for table in tables}
        expectations = {name: value for name, value in vars(invariants).items() if name not in ("harness", "cursor")}
        expectations, alerts = deepcopy(expectations), dict(harness.alerts)

        for kind in harness.rng.choices(_FORGOTTEN_EVENT_KINDS, k=self.forgotten_event_count):
            if event := kind.generate(harness):
                event.apply(harness)
            harness.run_iteration()

        with store.database.open_transaction(writing=True) as connection:
            for table, rows in rows_by_table.items():
                connection.execute(table.delete())
                if rows:
                    connection.execute(table.insert(), rows)
        store.writer = Writer(store.database, store.connection, store.leadership)
        vars(invariants).update(expectations)
        harness.alerts = alerts
        for process_state in (harness.processes, harness.results, harness.stop_requested):
            process_state.clear()
        harness.restart_engine()
        # An attempt in the backup may have started at any time since, so it must never start again.
        invariants.started_keys.update(harness.engine.running_attempts)
