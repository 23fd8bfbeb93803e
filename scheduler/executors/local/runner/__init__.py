"""The runner executes one attempt at a time, and outlives the scheduler that started it.

A runner is a session of its own. Its supervisor spawns `run` steps, writes logs, enforces timeouts and terminates
processes. For `call` steps the supervisor forks a call host ahead of need. `wire` defines how all three communicate.

This package starts in the job's own Python, 3.8 or later. It imports only the standard library, and as little of it as
possible, because every imported module adds to the cost of each fork and each exit.
"""
