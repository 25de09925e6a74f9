"""The inputs that a model is run on: generated, recorded and remembered."""
