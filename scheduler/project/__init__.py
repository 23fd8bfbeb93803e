"""A project, its snapshot at one time, and the selection of instances."""
