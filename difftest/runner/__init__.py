"""One run, from the paths that the user names to the Result."""
