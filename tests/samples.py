"""Loads sample files as `--data` does."""

from pathlib import Path

from difftest.cases.recorded_search import load_named
from difftest.options import Options


def load_samples(path, graph, **options):
    return load_named(Path(path).with_name("unsaved.tflite"), graph, Options(data=path, **options))
