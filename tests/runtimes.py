"""Runtimes that a test needs besides those of its own Python."""

import os
from functools import cache

import pytest

from difftest.lanes.discovery import registered_backend
from difftest.lanes.installing import install

MAY_INSTALL = "1" in (os.environ.get("DIFFTEST_INSTALL_TESTS"), os.environ.get("DIFFTEST_NO_SKIPS"))


def installed(spec):
    """Returns the spec, once its version or its emulated CPU is there. Skips the test if it may not be."""
    name, _, environment = spec.partition("@")
    if not environment and not name.endswith("gpu"):
        if name != "reference" and registered_backend(name).version is None:
            pytest.skip(f"needs {name}")
    elif not MAY_INSTALL:
        pytest.skip("set DIFFTEST_INSTALL_TESTS=1 to download runtimes")
    else:
        _install(name, environment)
    return spec


def downloaded(repository, file):
    if not MAY_INSTALL:
        pytest.skip("set DIFFTEST_INSTALL_TESTS=1 to download models")
    return pytest.importorskip("huggingface_hub").hf_hub_download(repository, file)


@cache
def _install(name, environment):
    if environment[:1].isalpha():
        install(name, cpu=environment)
    else:
        install(f"{name}=={environment}" if environment else name)
