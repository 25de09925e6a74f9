from pathlib import Path

import pytest

from difftest.errors import UsageError
from difftest.formats.search import find_models
from difftest.nightly.suite import load_suite, suite_of
from difftest.options import OPTIONS

SUITE = """\
format = 1
models = ["nets/**/*.tflite", "../far"]
backends = ["reference", "device.py"]
cases = 7
keep_runs = 3
bounds = { COS = 0.5 }

[known]
0123456789ab = "déjà vu"

[[override]]
models = "nets/big"
cases = 2
values = "luci"
data = ["case.npz"]
bounds.EXP = 1
ranges.x = [0, 1.5]
shapes.0 = [1, 3]

[[override]]
models = ["nets/big/c*"]
cases = 1
"""


@pytest.fixture
def path(tmp_path):
    folder = tmp_path / "suite [1]"
    models = ("nets/a.tflite", "nets/big/b.tflite", "nets/big/c.tflite", "../far/d.tflite")
    for name in (*models, "device.py", "case.npz"):
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()
    (folder / "s.toml").write_text(SUITE, "utf-8")
    return folder / "s.toml"


def test_paths_are_relative_to_the_file_and_labels_do_not_depend_on_the_working_folder(path, monkeypatch):
    for folder, name in ((path.parent, "s.toml"), (path.parent / "nets", "../s.toml")):
        monkeypatch.chdir(folder)
        suite = load_suite(Path(name), {})
        labels = [suite.label_of(model) for model in find_models(suite.patterns, Path(suite.options.out))]
        assert labels == ["nets/a.tflite", "nets/big/b.tflite", "nets/big/c.tflite", "../far/d.tflite"]
        assert tuple(map(str, suite.options.backends)) == ("reference", str(path.parent / "device.py"))
        assert suite.keep_runs == 3


def test_later_overrides_win_and_tables_add_up(path):
    suite = load_suite(path, {})
    a, b, c = (suite.options_for(path.parent / f"nets/{name}.tflite") for name in ("a", "big/b", "big/c"))
    assert (a.cases, a.values, a.bounds) == (7, "ordinary", {"COS": 0.5})
    assert (b.cases, b.values, b.bounds) == (2, "luci", {"COS": 0.5, "EXP": 1})
    assert (c.cases, c.ranges, c.shapes) == (1, {"x": (0, 1.5)}, {"0": (1, 3)})
    assert c.data == (str(path.parent / "case.npz"),)


def test_the_command_line_wins(path):
    options = load_suite(path, {"cases": 9, "known": {"f": "new"}}).options_for(
        path.parent / "nets/big/c.tflite"
    )
    assert (options.cases, options.known) == (9, {"0123456789ab": "déjà vu", "f": "new"})


def test_backend_options_add_up(path):
    text = SUITE.replace("cases = 7", "backend_options.device = {threads = 4, fast = true}")
    path.write_text(text + "backend_options.device.threads = 2", "utf-8")
    options = load_suite(path, {}).options_for(path.parent / "nets/big/c.tflite")
    assert options.backend_options == {"device.threads": "2", "device.fast": "true"}


def test_a_suite_of_patterns(tmp_path, monkeypatch):
    suite = suite_of(["nets"], {"cases": 4})
    assert (suite.patterns, suite.options_for("nets/a.tflite").cases) == (("nets",), 4)
    monkeypatch.chdir(tmp_path)
    assert suite.label_of("nets/a.tflite") == suite.label_of(tmp_path / "nets/a.tflite")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-be"])
def test_files_saved_on_windows(path, encoding):
    expected = load_suite(path, {})
    path.write_text(SUITE, encoding, newline="\r\n")
    assert load_suite(path, {}) == expected
    path.write_text(SUITE.replace("cases = 2", "cases = -2"), encoding, newline="\r\n")
    with pytest.raises(UsageError, match=":13: cases"):
        load_suite(path, {})


@pytest.mark.parametrize(
    ("old", "new", "line", "words"),
    [
        ("format = 1", "format = 2", 1, "format must be the number 1"),
        ("cases = 7", "casse = 7", 4, "unknown key casse; did you mean cases?"),
        ("cases = 7", "memory-limit = 7", 4, "did you mean memory_limit?"),
        ("cases = 7", 'cases = "7"', 4, "cases must be a whole number"),
        ("cases = 7", "strict = 1", 4, "strict must be true or false"),
        ("cases = 7", "cases = ", 4, "not valid TOML"),
        ("cases = 7", 'paths = [\n"a=1",\n[2],\n]', 4, "paths must be a string or a list"),
        ("cases = 7", "precision.device = 16", 4, "precision.device must be one of fp32"),
        ("keep_runs = 3", "keep_runs = 0", 5, "keep_runs must be a whole number"),
        ('"reference"', '"refrence"', 3, "did you mean reference?"),
        ("device.py", "gone.py", 3, "there is no file"),
        ("0.5", "-1", 6, "bounds.COS"),
        ("[known]", "[[known]]", 8, "known must be a table"),
        ("0123456789ab", "0123", 9, "known.0123 is no fingerprint"),
        ("déjà vu", "", 9, "says why"),
        ('vu"\n', 'vu"\ntimeout = 5\n', 10, "timeout has landed in the table known"),
        (
            '"nets/big"',
            '"nets/a.tflit"',
            12,
            "matches none of the suite's models; did you mean nets/a.tflite?",
        ),
        ('models = "nets/big"', "", 11, "models must list"),
        ('"luci"', '"extream"', 14, "did you mean extreme?"),
        ("[0, 1.5]", "[2, 1]", 17, "ranges.x must be [LOW, HIGH]"),
        ("[1, 3]", '"1x3"', 18, "shapes.0 must be a list"),
        ("cases = 1", "cases = true", 22, "cases must be"),
        ("cases = 1", "jobs = 1", 22, "jobs is for the whole suite"),
    ],
)
def test_a_mistake_is_named_with_its_line(path, old, new, line, words):
    path.write_text(SUITE.replace(old, new), "utf-8")
    with pytest.raises(UsageError) as error:
        load_suite(path, {})
    assert str(error.value).startswith(f"{path}:{line}: ") and words in str(error.value)


@pytest.mark.parametrize(
    "value", ["[[1]]", "{a = {b = []}}", "{a = [true]}", "1979-05-27", "nan", '""', "[{}]"]
)
@pytest.mark.parametrize("key", [*OPTIONS, "keep_runs", "override", "format"])
def test_no_key_takes_nonsense(path, key, value):
    path.write_text(f'models = "nets"\n{key} = {value}')
    with pytest.raises(UsageError, match=":2: "):
        load_suite(path, {})


@pytest.mark.parametrize(
    ("content", "words"),
    [(b"", "models must list"), (b"\n# caf\xe9", ":2: not UTF-8"), (b"a = " + b"[" * 5000, "not valid TOML")],
    ids=["empty", "latin-1", "deep"],
)
def test_files_that_are_no_suite(path, content, words):
    path.write_bytes(content)
    with pytest.raises(UsageError, match=words):
        load_suite(path, {})


def test_a_missing_file(tmp_path):
    with pytest.raises(UsageError, match=r"none\.toml: no such file"):
        load_suite(tmp_path / "none.toml", {})
