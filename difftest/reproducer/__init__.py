"""A finding's folder: writing it, and running it again."""
