import math

import pytest

import difftest
from difftest.cli.main import main
from difftest.errors import UsageError
from difftest.reproducer.bisection import search
from tests.runtimes import installed

VERSIONS = [f"1.{minor}" for minor in range(12)]


def searched(first_changed, is_mended, broken=()):
    tried = []

    def fails(version):
        tried.append(version)
        if version in broken:
            raise UsageError("it does not install")
        return (VERSIONS.index(version) >= first_changed) != is_mended

    return search(VERSIONS, is_mended, fails, lambda line: None), tried


@pytest.mark.parametrize("is_mended", [False, True])
@pytest.mark.parametrize("place", range(1, 12))
def test_it_tests_both_sides_of_the_change_in_the_steps_of_a_binary_search(place, is_mended):
    change, tried = searched(place, is_mended)
    assert (change.before, change.between, change.after) == (VERSIONS[place - 1], (), VERSIONS[place])
    assert {change.before, change.after} <= set(tried)
    assert len(tried) <= math.ceil(math.log2(len(VERSIONS) + 1)) + (place == 11)


def test_it_steps_over_versions_that_do_not_install_and_says_when_one_may_be_the_first():
    change, _ = searched(9, False, broken=["1.5"])
    assert (change.between, change.after, change.left_out) == ((), "1.9", ("1.5",))
    change, _ = searched(5, False, broken=["1.4", "1.5"])
    assert (change.before, change.between, change.after) == ("1.3", ("1.4", "1.5"), "1.6")


@pytest.mark.parametrize(("place", "message"), [(0, "--good is 1.0, but .* fails"), (12, "--bad is 1.11")])
def test_an_end_that_is_not_as_the_user_says_is_an_error(place, message):
    with pytest.raises(UsageError, match=message):
        searched(place, False)


@pytest.mark.slow
def test_it_names_the_release_of_onnx_runtime_that_mended_a_resize(corpus, tmp_path, capsys):
    (model,) = corpus.glob("*/qdq_linear_resize.onnx")
    result = difftest.check(model, backends=[installed("onnxruntime@1.26.0")], cases=5, seed=1, out=tmp_path)
    folder = result.models[0].findings[0].repro
    assert main(["bisect", folder, "--backend", "onnxruntime", "--bad", "1.26.0", "--good", "1.32.0"]) == 0
    assert capsys.readouterr().out.splitlines()[-1].startswith("first mended in onnxruntime 1.27.0;")
