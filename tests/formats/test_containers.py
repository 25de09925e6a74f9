import json
from pathlib import Path

import pytest

from difftest.errors import ModelError
from difftest.formats.containers import unpack
from difftest.formats.search import find_models

MODEL = (Path(__file__).parents[2] / "models" / "mlp.circle").read_bytes()


def listed(form=lambda byte: f"0x{byte:02x}", data=MODEL, end=",\n"):
    return end.join(", ".join(map(form, data[at : at + 12])) for at in range(0, len(data), 12))


def quoted(form):
    return "\n".join(f'"{"".join(map(form, MODEL[at : at + 20]))}"' for at in range(0, len(MODEL), 20))


def plain_or_octal(byte):
    char = chr(byte)
    return f"\\{char}" if char in '"\\?' else char if 32 <= byte < 127 else f"\\{byte:03o}"


XXD = f"unsigned char m[] = {{\n{listed()}\n}};\nunsigned int m_len = {len(MODEL)};\n"
WORDS = [int.from_bytes(MODEL[at : at + 4], "little") for at in range(0, len(MODEL), 4)]
COMMENTED = listed(end=", // 1, 2 }; don't\n /* 0x00, \" */")
STYLES = {
    "xxd": XXD,
    "tflm": f'#include "m.h"\nconst unsigned int m_size = {len(MODEL)};\n'
    f"alignas(uint64_t) const unsigned char m[] DATA_ALIGN = {{{listed(hex)},}};",
    "comments": f"/* char old[] = {{{listed(data=MODEL[:40])}}}; */ uint8_t m[] = {{{COMMENTED}}};",
    "decimal": f"namespace a {{ constexpr std::array<uint8_t, {len(MODEL)}> m{{{{{listed(str)}}}}}; }}",
    "signed": f"int8_t m[{len(MODEL)}] = {{{listed(lambda byte: str((byte ^ 128) - 128))}}};",
    "octal": f"char m[] = {{{listed(lambda byte: f'(char)0{byte:o}u')}}};",
    "characters": "char m[] = {"
    + listed(lambda byte: f"'{plain_or_octal(byte)}'".replace("'''", "39"))
    + "};",
    "words": f"const uint32_t m[] = {{{listed(hex, WORDS)}}}; int m_len = {len(MODEL)};",
    "values alone": listed(),
    "string": f"const char m[] =\n{quoted(plain_or_octal)};\nconst int m_len = {len(MODEL)};",
    "hex string": "const char m[] = {" + quoted(lambda byte: f"\\x{byte:x}") + "};",
    "several": f'float f[] = {{{listed(lambda _: "1.5f")}}}; int other_m_len = 3; char *s = "{{"; {XXD}',
}


@pytest.mark.parametrize("style", STYLES)
@pytest.mark.parametrize(("encoding", "newline"), [("utf-8", "\n"), ("utf-16", "\r\n")])
def test_each_style_of_array_gives_the_models_bytes(tmp_path, style, encoding, newline):
    path = tmp_path / "m.CC"
    path.write_text(STYLES[style], encoding, newline=newline)
    assert unpack(path) == MODEL


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (XXD[:500], "m is never closed"),
        (XXD.replace(f"= {len(MODEL)}", "= 99999"), f"holds {len(MODEL)} bytes, but m_len says 99999"),
        (XXD.replace(f"= {len(MODEL)}", "= 99"), "m_len says 99"),
        (XXD.replace("m[]", "m[7]"), "declared with 7 elements"),
        (XXD.replace("\n}", ", 256}"), "'256', which does not fit"),
        (XXD.replace("\n}", ", 1 2}"), "'1 2', which is no whole number"),
        (XXD.replace("\n}", ",\n#if A\n1\n#endif\n}"), "preprocessor"),
        (f"{XXD} char n[] = {{{listed()}, 1}};", r"2 models \(m, n\)"),
        ("extern const unsigned char g_model[];", "only declares g_model"),
        ('int main() { puts("the TFL3 format"); }', "no array"),
    ],
    ids=lambda value: value[-20:],
)
def test_a_bad_array_is_refused_with_its_cause(tmp_path, text, cause):
    (tmp_path / "m.h").write_text(text)
    with pytest.raises(ModelError, match=cause):
        unpack(tmp_path / "m.h")


def package(folder, manifest):
    (folder / "metadata").mkdir(parents=True)
    (folder / "metadata" / "MANIFEST").write_text(
        manifest if isinstance(manifest, str) else json.dumps(manifest)
    )
    for name in ("a.circle", "b.circle"):
        (folder / name).write_bytes(MODEL)
    return folder


def test_a_package_gives_the_model_that_it_lists(tmp_path):
    folder = package(tmp_path / "p", {"models": ["b.circle"]})
    assert unpack(folder) == folder / "b.circle"
    assert unpack(folder / "b.circle") is None
    assert unpack(tmp_path) is None


@pytest.mark.parametrize(
    ("manifest", "cause"),
    [
        ({"models": ["../outside.circle"]}, "outside the package"),
        ({"models": ["link.circle"]}, "outside the package"),
        ({"models": ["c.circle"]}, "no file 'c.circle'"),
        ({"models": ["a\0"]}, "no file name"),
        ({"models": "a.circle"}, "must be a list"),
        ({"models": ["a.circle", "b.circle"]}, "name one of a.circle, b.circle"),
        ("{", "MANIFEST: not valid JSON"),
    ],
)
def test_a_bad_package_is_refused_with_its_cause(tmp_path, manifest, cause):
    folder = package(tmp_path / "p", manifest)
    (tmp_path / "outside.circle").write_bytes(MODEL)
    (folder / "link.circle").symlink_to(tmp_path / "outside.circle")
    with pytest.raises(ModelError, match=cause):
        unpack(folder)


def test_a_search_counts_packages_once_and_only_sources_with_a_model(tmp_path):
    package(tmp_path / "good", {"models": ["b.circle"]})
    package(tmp_path / "bad", {})
    for name, text in {"m.cc": XXD, "cut.c": XXD[:500], "m.h": "extern char m[];", "x.c": "int x;"}.items():
        (tmp_path / name).write_text(text)
    for pattern in (tmp_path, tmp_path / "*"):
        found = find_models([str(pattern)], tmp_path / "out")
        assert {str(Path(path).relative_to(tmp_path)): bool(why) for path, why in found.items()} == {
            "m.cc": False,
            "cut.c": False,
            "good/b.circle": False,
            "bad": True,
        }
