"""Turns the manifest of a dbt project into the jobs of a group."""
