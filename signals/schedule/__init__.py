"""Cron expressions, fire times, instance IDs and timelines."""
