"""Runs the real engine and dispatcher on a virtual clock, without running steps or writing to the store."""
