"""The parts from which a record says which inputs are valid for its operator."""
