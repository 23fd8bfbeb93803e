"""The scheduler's state machine: events in, records and actions out. It uses no clock, database or process."""
