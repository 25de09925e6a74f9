"""One file for each check. table.py lists them. Workers import this package, so it stays empty."""
