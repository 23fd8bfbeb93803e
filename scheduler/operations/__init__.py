"""The write operations of the interfaces: request planning, dependency edits and maintenance."""
