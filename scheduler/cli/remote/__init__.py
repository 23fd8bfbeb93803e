"""Commands that a running service executes: the client's side, and the service's."""
