"""What waits for what, with no I/O: upstream selection and its reverse, step order, cycles and staleness."""
