"""A C or Python kernel that runs is the one that its files describe now."""

import os
import py_compile
import shutil
from pathlib import Path

import pytest

from pytest_gemm import UsageError, check
from tests.kernels.building import PARAMETERS, value_written, write_archive, write_script

needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="it needs a compiler")


@pytest.fixture
def kernel(tmp_path, monkeypatch):
    """Return a function that writes a C kernel, which stores the value of an expression."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.chdir(tmp_path)

    def write(expression, before="", path=tmp_path / "kernel.c"):
        path.write_text(f"{before}\nvoid gemm({PARAMETERS}) {{ c[0] = {expression}; }}\n")
        return path

    return write


@needs_cc
@pytest.mark.parametrize(
    "flags",
    ["-ll", "-Llib -l:libl.a", "-Wl,lib/libl.a", "-Wl,-Llib,-ll", "@options", "-Wl,@options"],
)
def test_a_rebuilt_static_library_is_linked(kernel, flags, tmp_path, monkeypatch):
    monkeypatch.setenv("LIBRARY_PATH", str(tmp_path / "lib"))
    Path("options").write_text("lib/libl.a")
    file = kernel("value()", "int value(void);")
    for value in (1, 2):
        write_archive(Path("lib/libl.a"), value)
        assert value_written(file, flags=flags) == value


@needs_cc
def test_a_file_saved_while_it_compiles_does_not_poison_the_cache(kernel, tmp_path, monkeypatch):
    # The file is saved after it has been preprocessed, just before the first real compilation.
    script = """case "$*" in *-###*) ;; *" -o "*) [ -f saved ] && mv saved kernel.c;; esac"""
    monkeypatch.setenv("CC", str(write_script(tmp_path / "mycc", f'{script}\nexec cc "$@"')))
    kernel(2, path=Path("saved"))
    value_written(kernel(1))
    assert not Path("saved").exists()
    assert value_written(tmp_path / "kernel.c") == 2
    assert value_written(kernel(1)) == 1


@needs_cc
def test_an_option_that_a_compiler_wrapper_adds_is_seen(kernel, tmp_path, monkeypatch):
    monkeypatch.setenv("CC", str(write_script(tmp_path / "mycc", 'exec cc "$@" $EXTRA')))
    file = kernel("sizeof(struct { char x; int y; })")
    assert value_written(file) == 8
    monkeypatch.setenv("EXTRA", "-fpack-struct")
    assert value_written(file) == 5


@needs_cc
def test_a_file_that_the_assembler_reads_is_seen(kernel):
    assembly = r'".pushsection .rodata\ntable: .incbin \"table\"\n.popsection"'
    declaration = 'extern const char table[] __attribute__((visibility("hidden")));'
    file = kernel("table[0]", f"__asm__({assembly});\n{declaration}")
    for value in (1, 2):
        Path("table").write_bytes(bytes([value]))
        assert value_written(file) == value


@needs_cc
def test_a_source_file_may_be_named_in_a_nested_response_file(kernel):
    Path("outer").write_text("@inner")
    file = kernel("value()", "int value(void);")
    for value in (1, 2):
        Path("inner").write_text("'my value.s' other.c")
        Path("my value.s").write_text(f".data\n.globl number\nnumber: .long {value}\n")
        Path("other.c").write_text("extern int number; int value(void) { return number; }")
        assert value_written(file, flags="@outer") == value
    Path("inner").write_text("@outer")
    with pytest.raises(UsageError, match="includes itself"):
        value_written(file, flags="@outer")


@needs_cc
def test_an_unchanged_file_is_compiled_once(kernel, tmp_path, monkeypatch):
    script = 'case "$*" in *-###*) ;; *" -c "*) echo compiled >> log;; esac\nexec cc "$@"'
    monkeypatch.setenv("CC", str(write_script(tmp_path / "mycc", script)))
    file = kernel(1)
    assert [value_written(file), value_written(file)] == [1, 1]
    assert Path("log").read_text() == "compiled\n" * 2  # the file, and the heap guard


@needs_cc
def test_paths_may_hold_any_character_of_the_shell(kernel, tmp_path, monkeypatch):
    folder = tmp_path / "a b,'\"$x`;\\"
    folder.mkdir()
    monkeypatch.setenv("XDG_CACHE_HOME", str(folder))
    assert value_written(kernel(3, path=folder / "kernel.c"), tmp_path) == 3


@pytest.mark.parametrize("edited", ["my_kernel.py", "my_helper.py"])
def test_a_python_file_rewritten_within_a_second_is_read_again(edited, tmp_path, monkeypatch):
    monkeypatch.delenv("PYTHONDONTWRITEBYTECODE", raising=False)
    (tmp_path / "my_helper.py").write_text("SCALE = 1")
    (tmp_path / "my_kernel.py").write_text(
        "from my_helper import SCALE\ndef matmul(a, b): return a @ b * SCALE * 1"
    )
    file = tmp_path / edited
    saved = file.stat().st_mtime
    py_compile.compile(file, invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
    # The first edit meets the bytecode of a plain import, and the second meets that of a check.
    for scale, is_correct in (("0", False), ("1", True)):
        file.write_text(file.read_text()[:-1] + scale)
        os.utime(file, (saved, saved))
        options = {"level": "quick", "shapes": "2x3x4", "dtypes": "f32"}
        assert check(f"{tmp_path}/my_kernel.py:matmul", **options).passed == is_correct
