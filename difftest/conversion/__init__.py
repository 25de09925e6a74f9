"""Measures what a conversion has lost, layer by layer. Both models run in the harness, on the reference."""
