import pytest

from difftest.pytest_plugin.items import Ending, outcome_for, with_known
from difftest.pytest_plugin.settings import Known
from difftest.results import Comparison, Finding, Kind, LaneResult, ModelResult, Verdict, worst


def endings(comparisons, findings=(), known=(), strict=False, refusing=()):
    """Of the tests of backends a and b."""
    comparisons = tuple(Comparison(first, second, Verdict(word)) for first, second, word in comparisons)
    model = ModelResult(
        "net",
        worst(item.verdict for item in comparisons),
        comparisons=comparisons,
        findings=tuple(
            Finding(Kind.WRONG_VALUE, lane, None, "", key, lanes=(lane,)) for lane, key in findings
        ),
        lanes=tuple(
            LaneResult(f"{name}:copy", "unsupported" if name in refusing else "ran") for name in "ab"
        ),
    )
    known = [Known.parse(key, "why") for key in known]
    return [outcome_for(with_known(model, known), backend, known, strict).ending for backend in "ab"]


DIFFERING = [("a:copy", "b:copy", "mismatch")]


def test_a_baseline_at_fault_fails_its_own_test():
    assert endings(DIFFERING, [("a:copy", "f1")]) == [Ending.FAIL, Ending.PASS]


def test_a_mismatch_that_is_blamed_on_no_backend_fails_all():
    assert endings(DIFFERING) == [Ending.FAIL] * 2
    recorded = [("expected", f"{name}:copy", "mismatch") for name in "ab"]
    assert endings(recorded, [("expected", "f1")]) == [Ending.FAIL] * 2


@pytest.mark.parametrize(
    ("known", "expected"),
    [
        (["f1"], Ending.FAIL),
        (["f1", "f2"], Ending.XFAIL),
        (["f1", "f2@n*[b]"], Ending.XFAIL),
        (["f1", "f2@other[b]"], Ending.FAIL),
        (["f1", "f2", "mended@net[b]"], Ending.FAIL),
    ],
)
def test_a_known_finding_excuses_only_itself(known, expected):
    assert endings(DIFFERING, [("b:copy", "f1"), ("b:copy", "f2")], known) == [Ending.PASS, expected]


def test_a_backend_that_was_compared_with_nothing_does_not_pass():
    refused = [("a:copy", "b:copy", "unsupported")]
    assert endings(refused, refusing="b") == [Ending.SKIP] * 2
    assert endings(refused, refusing="b", strict=True) == [Ending.SKIP, Ending.FAIL]
