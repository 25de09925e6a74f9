"""One worker at a time, without the judge."""

import os
import sys
import venv
from dataclasses import replace
from pathlib import Path

import ml_dtypes
import numpy as np
import psutil
import pytest

from difftest.cases.case import Case
from difftest.errors import UsageError
from difftest.formats.files import read_model
from difftest.formats.model import Model
from difftest.lanes.discovery import resolve
from difftest.lanes.outcome import NOT_RUN, FailureKind
from difftest.lanes.pool import Pool, scratch_folder
from difftest.processes.child import Limits
from tests.scripts import WEIGHTS, add_model, counter_model, notes_of, write_script

# The first input's first element picks what it does, so one worker serves many tests.
MOODY = """
    import subprocess
    from sibling import ANSWER

    print("chatter at import")

    def hoard():
        kept = []
        while len(kept) < 100:
            kept.append(np.ones(2**20))
        time.sleep(60)

    def spawn():
        child = subprocess.Popen(["sleep", "60"], start_new_session=True)
        forked = os.fork()
        if not forked:
            time.sleep(60)
            os._exit(0)
        return [np.array([child.pid, forked])]

    MOODS = [
        lambda: [np.array(os.getpid())],
        lambda: ctypes.string_at(0),
        os.abort,
        lambda: sys.exit(0),
        lambda: ctypes.PyDLL(None).sleep(60),
        hoard,
        spawn,
        lambda: [np.array([len(sys.stdin.read()), ANSWER])],
        lambda: (np.arange(6).reshape(2, 3).copy("F"), np.arange(6)[::-2], np.arange(2, dtype=">i4")),
        lambda: None,
        lambda: np.zeros(4),
        lambda: [None],
        lambda: [np.zeros(2, "i4,i4")],
        lambda: 1 / 0,
    ]

    def load(path):
        if "stuck" in path:
            ctypes.PyDLL(None).sleep(60)

        def run(inputs):
            print("last words")
            return MOODS[int(inputs[0][0])]()

        return run
"""
PID, SEGFAULT, ABORT, EXIT, HANG, HOARD, SPAWN, STDIN, STRIDED, NONE, BARE, NO_ARRAY, RECORD, RAISE = (
    Case((np.full(4, mood, np.float32),)) for mood in range(14)
)


@pytest.fixture(scope="module")
def pool():
    with scratch_folder() as scratch, Pool(scratch, 1) as pool:
        yield pool


@pytest.fixture(scope="module")
def moody(pool, tmp_path_factory):
    folder = tmp_path_factory.mktemp("moody")
    (folder / "sibling.py").write_text("ANSWER = 42")
    return lane_of(pool, write_script(folder, "moody", MOODY))


@pytest.fixture
def model(tmp_path):
    return opened(add_model(tmp_path / "add.tflite"))


def opened(file):
    return Model(read_model(file), file)


def lane_of(pool, spec, **changes):
    return pool.lane(replace(resolve([str(spec)], pool.scratch)[0], **changes), "copy")


@pytest.mark.parametrize(
    ("case", "limits", "trouble", "signal", "message"),
    [
        (SEGFAULT, Limits(), FailureKind.CRASH, "SIGSEGV", "died of SIGSEGV"),
        (ABORT, Limits(), FailureKind.CRASH, "SIGABRT", "died of SIGABRT"),
        (EXIT, Limits(), FailureKind.CRASH, None, "exited with status 0"),
        (HANG, Limits(seconds=1), FailureKind.HANG, None, "no answer within 1 s"),
        (HOARD, Limits(memory_bytes=150 * 2**20), FailureKind.MEMORY, None, "memory limit of 150 MB"),
    ],
)
def test_a_death_is_pinned_on_its_case(moody, model, case, limits, trouble, signal, message):
    moody.limits = limits
    with moody.open(model) as loaded:
        moody.limits = Limits()
        _, fatal, after = loaded.run([PID, case, PID])
    assert (fatal.failure.kind, fatal.failure.signal, after) == (trouble, signal, NOT_RUN)
    assert message in fatal.failure.message and "last words" in fatal.failure.log


def test_a_hang_at_load_ends_and_the_next_model_gets_a_new_worker(moody, model, tmp_path):
    with moody.open(opened(add_model(tmp_path / "stuck.tflite")), timeout=0.3) as loaded:
        failure = loaded.load()
    assert (failure.kind, failure.at_load) == (FailureKind.HANG, True)
    with moody.open(model) as loaded:
        assert loaded.run([PID])[0].failure is None


def test_a_script_may_print_read_stdin_and_import_siblings(moody, model):
    with moody.open(model) as loaded:
        assert loaded.run([STDIN])[0].outputs[0].tolist() == [0, 42]
    assert sorted(os.listdir(Path(moody.backend.target).parent)) == ["moody.py", "sibling.py"]


def test_outputs_keep_their_values_in_any_layout(moody, model):
    with moody.open(model) as loaded:
        outputs = loaded.run([STRIDED])[0].outputs
    assert [value.tolist() for value in outputs] == [[[0, 1, 2], [3, 4, 5]], [5, 3, 1], [0, 1]]
    assert all(value.flags.c_contiguous and value.dtype.isnative for value in outputs)


def test_wrong_returns_are_errors_that_the_worker_survives(moody, model):
    with moody.open(model) as loaded:
        first, *wrong, last = loaded.run([PID, NONE, BARE, NO_ARRAY, RECORD, RAISE, PID])
    assert first.outputs[0] == last.outputs[0]
    causes = ["NoneType, not a list", "ndarray, not a list", "in place of an array", "no tensor", "ZeroDiv"]
    for outcome, cause in zip(wrong, causes, strict=True):
        assert outcome.failure.kind is FailureKind.ERROR and cause in outcome.failure.message


def test_a_scripts_children_end_with_its_worker(moody, model):
    with moody.open(model) as loaded:
        children = [psutil.Process(pid) for pid in loaded.run([SPAWN])[0].outputs[0].tolist()]
    moody.retire()
    for child in children:
        try:
            assert child.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            continue


def test_a_model_is_loaded_once_and_the_worker_is_reused(pool, tmp_path):
    body = """
        def load(path):
            note(os.getpid(), Path(path).name)
            return litert(path)
    """
    script = write_script(tmp_path, "counting", body)
    lane = lane_of(pool, script)
    for name in ("a.tflite", "b.tflite"):
        with lane.open(opened(add_model(tmp_path / name))) as loaded:
            for _ in range(2):
                assert loaded.run([PID, PID])[1].outputs[0].tolist() == WEIGHTS.tolist()
    pids, names = zip(*notes_of(script), strict=True)
    assert names == ("a.tflite", "b.tflite") and pids[0] == pids[1] != os.getpid()


@pytest.mark.parametrize("backend", ["reference", "litert"])
def test_state_lasts_through_a_sequence_and_is_reset_between_them(pool, backend, tmp_path):
    ones = (np.ones(4, np.float32),)
    with lane_of(pool, backend).open(opened(counter_model(tmp_path / "counter.tflite"))) as loaded:
        outcomes = loaded.run([Case(ones, fresh=fresh) for fresh in (True, False, False, True, False)])
    assert [outcome.outputs[0][0] for outcome in outcomes] == [1, 2, 3, 1, 2]


def test_a_worker_needs_only_numpy(pool, model, tmp_path):
    venv.create(tmp_path / "bare", symlinks=True)
    [packages] = (tmp_path / "bare").glob("lib/*/site-packages")
    for folder in Path(np.__file__).parent.parent.glob("numpy*"):
        (packages / folder.name).symlink_to(folder)
    body = """
        from importlib.util import find_spec

        def load(path):
            note(sys.prefix, [name for name in ("psutil", "flatbuffers", "ml_dtypes") if find_spec(name)])
            return lambda inputs: inputs
    """
    script = write_script(tmp_path, "echo", body)
    values = (np.array(2.5), np.zeros((0, 3), np.int8), np.array([b"a", b"word"]), np.array([True]))
    with lane_of(pool, script, python=str(tmp_path / "bare/bin/python")).open(model) as loaded:
        echoed, refused = loaded.run([Case(values), Case((np.ones(2, ml_dtypes.bfloat16),))])
    assert notes_of(script) == [[str(tmp_path / "bare"), []]] and sys.prefix != str(tmp_path / "bare")
    for sent, received in zip(values, echoed.outputs, strict=True):
        np.testing.assert_array_equal(received, sent, strict=True)
    assert refused.failure.kind is FailureKind.REFUSED and "ml_dtypes" in refused.failure.message


@pytest.mark.parametrize(
    ("name", "source", "cause"),
    [
        ("typo", "def load(path)\n", "SyntaxError.*line 1"),
        ("empty", "", "no function load"),
        ("fatal", "import os; os.abort()", "died of SIGABRT while it was imported"),
        ("reference", "load = print", "reserved"),
    ],
)
def test_an_unusable_script_is_bad_usage(pool, tmp_path, name, source, cause):
    (tmp_path / f"{name}.py").write_text(source)
    with pytest.raises(UsageError, match=f"{name}.py: .*{cause}"):
        resolve([str(tmp_path / f"{name}.py")], pool.scratch)
