"""The SQLite backend and its leader election."""
