"""The shared libraries as files: their size, and what they export."""

import re

import pytest

from support import BUILD, ROOT, execute

pytestmark = pytest.mark.skipif(BUILD.name != "release", reason="a sanitizer adds to them")


def exports(library):
    listing = execute("nm", "-DCj", "--defined-only", BUILD / "lib" / library).stdout
    return set(listing.splitlines())


def c_functions(header):
    text = (ROOT / "include/spool" / header).read_text()
    return set(re.findall(r"^SPOOL\w*_API [^(]*?(\w+)\(", text, re.MULTILINE))


def test_the_runtime_is_under_3_mib_with_its_gpu_devices(tmp_path):
    execute("strip", "-o", tmp_path / "stripped.so", BUILD / "lib/libspool_runtime.so")
    assert (tmp_path / "stripped.so").stat().st_size < 3 << 20


@pytest.mark.parametrize(
    ("library", "header"),
    [("libspool_runtime.so", "spool.h"), ("libspool_flutter_ml.so", "flutter_ml.h")],
)
def test_a_c_library_exports_its_header_and_no_more(library, header):
    assert exports(library) == c_functions(header)


def test_libspool_exports_only_what_the_public_headers_name():
    headers = "".join(path.read_text() for path in (ROOT / "include/spool").rglob("*.hpp"))
    public = set(re.findall(r"\w+", headers))
    assert c_functions("spool.h") <= exports("libspool.so")
    for symbol in exports("libspool.so") - c_functions("spool.h"):
        name = re.search(r"\bspool(::~?\w+)+", symbol)
        assert name, symbol
        assert set(re.findall(r"\w+", name[0])) <= public, symbol
