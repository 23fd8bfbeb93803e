"""The PostgreSQL backend and its leader election."""
