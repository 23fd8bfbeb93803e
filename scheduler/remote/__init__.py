"""How a client has a running service execute a command or a method."""
