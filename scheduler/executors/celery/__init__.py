"""Runs attempts on workers. The database holds their state, and a Celery message carries only a key."""
