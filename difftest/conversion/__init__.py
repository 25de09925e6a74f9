"""`--against`: compares a converted model with its source, by their outputs and layer by layer."""
