"""The web page, the HTTP API and the metrics, served from a process beside the scheduler."""
