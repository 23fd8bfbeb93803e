"""The subcommands of `tidegate`."""
