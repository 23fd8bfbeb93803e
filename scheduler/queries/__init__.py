"""Read-only queries for the command line, the Python API and the web server."""
