"""What each operator means: one record for each, and the interpreter that runs them."""
