"""Instances and their ownership: schedules, IDs, windows and the signal rules."""
