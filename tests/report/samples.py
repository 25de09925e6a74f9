"""Results made up for the reports' tests."""

from dataclasses import replace

from difftest.records import from_plain, to_plain
from difftest.results import (
    Change,
    Comparison,
    Evidence,
    Finding,
    History,
    Kind,
    LaneResult,
    ModelResult,
    OperatorMargin,
    OperatorRef,
    OutputDiff,
    Result,
    RunSummary,
    Side,
    Status,
    TrackedFinding,
    Verdict,
)

COS = OperatorRef(1, "COS", output="float32[4]", node="/head/Cos")
DIFF = OutputDiff(
    0,
    "y",
    Side("reference:copy", "float32", (2, 2), "c5 84 5f 3f", "0.87311965"),
    Side("npu:copy", "float32", (2, 2), "c5 84 99 c5", "-4912.596"),
    bytes_total=16,
    bytes_differing=2,
    first_offset=6,
    element=(0, 1),
    max_abs=4913.5,
    max_ulp=99,
    picture=("09", "00"),
)
FINDING = Finding(
    Kind.WRONG_VALUE,
    "npu:copy",
    COS,
    "npu:copy is wrong at operator 1, COS (float32[4])",
    "1a87067777d4",
    "/out/net-cos",
    ("npu:copy",),
    part=(OperatorRef(0, "MUL"), COS),
    evidence=Evidence(0, (0, 1), 0.87311965, -4912.596, 0.001, 1, 4, (1e10,)),
    outputs=(DIFF,),
    log="first line\nlast line",
)
AWKWARD = (
    "<script>window.ran=1</script><img src=x> a|b \\| ``` ` ]]> @name #1 [link](https://example.invalid)"
    " *b* &amp; \"' {{7}}\n# h\r\x00\x1b[2J\ud800\udcff\ufffe\u202e"
)


def model(verdict, path=None, known=""):
    """The backend `npu` gets `verdict`, against a healthy reference."""
    verdict = Verdict(verdict)
    path = path or f"{'known' if known else verdict}.tflite"
    if verdict is Verdict.ERROR:
        return ModelResult(path, verdict, "the file is empty")
    reason = "" if verdict in (Verdict.IDENTICAL, Verdict.ROUNDING) else f"why it is {verdict}"
    kind = Kind.CRASH if verdict is Verdict.CRASH else Kind.WRONG_VALUE
    margins = (
        OperatorMargin(OperatorRef(0, "MUL"), 0.25),
        OperatorMargin(COS, 5e6 if verdict.failed else 0.5),
    )
    return ModelResult(
        path,
        verdict,
        "" if verdict.failed else reason,
        "tflite",
        "ab" * 32,
        "ordinary",
        (
            Comparison(
                "reference:copy", "npu:copy", verdict, 10, reason=reason, case="case 3", outputs=(DIFF,)
            ),
        ),
        (replace(FINDING, kind=kind, known=known),) if verdict.failed else (),
        (
            LaneResult("reference:copy", "ran"),
            LaneResult("npu:copy", "ran", "", "1.2", "", 0.25, 0.0015, 3 * 2**20, (), margins)
            if verdict.compared
            else LaneResult("npu:copy", "unsupported", reason),
        ),
    )


def with_reference_paths(checked):
    """Adds a comparison of the reference's own lanes, so that its standing does not depend on `npu`."""
    paths = Comparison("reference:copy", "reference:no-copy", Verdict.IDENTICAL, 10)
    return replace(checked, comparisons=(*checked.comparisons, paths))


def run(*models, **fields):
    return Result(11, models, versions={"npu": "1.2"}, **fields)


def nightly():
    """One model of every standing, best first, and a history with every status."""
    loosened = model("rounding")
    lanes = (loosened.lanes[0], replace(loosened.lanes[1], precision="fp16", notes=("ran it repacked",)))
    loosened = replace(loosened, lanes=lanes, bounds={"COS": 0.01}, warnings=("the outputs never varied",))
    others = [model(verdict) for verdict in ("unsupported", "undecided", "error", "mismatch", "crash")]
    days = [f"2026-03-0{day}T02:00:00+00:00" for day in (1, 2, 3)]
    upgrade = Change("npu", "1.1", "1.2")
    history = History(
        tuple(RunSummary(day, 11, {"rounding": 499, "mismatch": 1}, {"new": 1}, 60.0) for day in days),
        (
            TrackedFinding("known.tflite", replace(FINDING, known="accepted"), Status.PERSISTING, *days[::2]),
            TrackedFinding("gone.tflite", FINDING, Status.UNCONFIRMED, *days[:2], note="its model is gone"),
            TrackedFinding("identical.tflite", FINDING, Status.FIXED, *days[:2]),
            TrackedFinding("mismatch.tflite", FINDING, Status.NEW, days[2], days[2], days[1], (upgrade,)),
        ),
        (Change("mismatch.tflite", "rounding", "mismatch"),),
        (upgrade,),
        (Change("crash.tflite", "cd" * 32, "ab" * 32),),
    )
    return run(model("identical"), loosened, model("mismatch", known="accepted"), *others, history=history)


def with_text(result, text):
    """Puts `text` before every string that is not an enum, so that no field is forgotten."""

    def change(data, key=""):
        if isinstance(data, dict):
            prefix = text * (key in ("versions", "bounds", "statuses"))
            return {prefix + name: change(item, name) for name, item in data.items()}
        if isinstance(data, list):
            return [change(item, key) for item in data]
        is_free = isinstance(data, str) and data and key not in ("verdict", "kind", "status")
        return text + data if is_free else data

    return from_plain(Result, change(to_plain(result)))
