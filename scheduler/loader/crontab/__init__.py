"""Converts a crontab into a jobs file."""
