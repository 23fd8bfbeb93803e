"""Reads and validates the jobs file, and builds typed definitions from it."""
