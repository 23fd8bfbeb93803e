"""Time zones, wall-clock arithmetic, calendar units and durations."""
