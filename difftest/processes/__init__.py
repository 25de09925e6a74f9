"""Child processes: how they start, answer requests and die."""
