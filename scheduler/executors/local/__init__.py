"""The executor that runs attempts in runner processes on this machine."""
