"""A run in the formats that other programs load. Each is checked against the run."""
