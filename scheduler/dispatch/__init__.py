"""Selects the execution that gets the next slot."""
