"""The cache of compiled files survives concurrent builds and damage, and evicts old files."""

import os
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from pytest_gemm import Unavailable
from pytest_gemm.kernels.native.cache import cached
from pytest_gemm.kernels.native.eviction import evict_old_files

HOUR = 3600


@pytest.fixture(autouse=True)
def folder(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    return tmp_path / "pytest-gemm" / "compiled"


def entry(key, size=100):
    return cached([key], ".so", lambda path: path.write_text(key * size))


def grow_older(folder, seconds):
    for path in folder.parent.rglob("*"):
        used = path.stat().st_mtime - seconds
        os.utime(path, (used, used))


def test_two_builds_at_once_leave_one_whole_file(folder):
    both_building = threading.Barrier(2, timeout=30)

    def build(path):
        with path.open("w") as file:
            both_building.wait()
            file.write("whole")

    with ThreadPoolExecutor(2) as pool:
        (path,) = set(pool.map(lambda _: cached(["key"], ".so", build), range(2)))
    assert cached(["key"], ".so", pytest.fail).read_text() == "whole"
    with pytest.raises(ZeroDivisionError):
        cached(["other"], ".so", lambda path: path.write_text("half") / 0)
    assert [file for file in folder.iterdir() if file.suffix != ".index"] == [path]


def test_unusable_cache_folder_is_named(folder):
    folder.parent.write_text("a file, not a folder")
    with pytest.raises(Unavailable, match="set XDG_CACHE_HOME"):
        cached(["key"], ".so", pytest.fail)


@pytest.mark.parametrize("pattern", ["*.so", "*"])
@pytest.mark.parametrize("damage", [b"", b"b" * 100, b"\0" * 4096], ids=["empty", "other", "zeros"])
def test_a_damaged_entry_is_rebuilt(folder, pattern, damage):
    entry("a")
    for path in folder.glob(pattern):
        path.write_bytes(damage)
    assert entry("a").read_text() == "a" * 100
    assert cached(["a"], ".so", pytest.fail).read_text() == "a" * 100


def test_a_build_is_not_cached_if_its_input_was_replaced_meanwhile(tmp_path):
    source = tmp_path / "source"
    source.write_text("first")

    def copy(output):
        output.write_text(source.read_text())

    def save_and_copy(output):
        (tmp_path / "saved").write_text("second")
        (tmp_path / "saved").replace(source)
        copy(output)

    assert cached([source], ".o", save_and_copy).read_text() == "second"
    source.write_text("first")
    assert cached([source], ".o", copy).read_text() == "first"


def test_the_least_recently_used_files_are_evicted(folder):
    paths = {}
    for key in "abcd":
        paths[key] = entry(key)
        grow_older(folder, 2 * HOUR)
    entry("a")
    (folder / "tmp_killed_build").mkdir()
    grow_older(folder, 2 * HOUR)
    for path in paths.values():
        used = path.stat().st_mtime
        os.truncate(path, 400 * 2**20)  # The file is sparse. Two of them fit in the cache.
        os.utime(path, (used, used))
    entry("e")
    assert [key for key, path in paths.items() if path.exists()] == ["a", "d"]
    assert not (folder / "tmp_killed_build").exists()


def test_eviction_spares_what_another_run_may_be_using(folder):
    idle, in_use = entry("a"), entry("b")
    (folder / "tmp_running_build").mkdir()
    os.truncate(in_use, 2**31)
    grow_older(folder, HOUR / 2)
    os.utime(idle, (0, time.time() - 2 * HOUR))
    entry("c")
    assert in_use.exists() and (folder / "tmp_running_build").exists() and not idle.exists()


def test_a_kernel_of_tritons_is_evicted_as_a_whole_folder(folder):
    for name in ("older", "newer"):
        (folder / name).mkdir(parents=True)
        with (folder / name / "kernel.ptx").open("w") as file:
            file.truncate(600 * 2**20)
        folder.with_suffix(".lock").touch()
        grow_older(folder, 2 * HOUR)
    evict_old_files(folder)
    assert [path.name for path in folder.iterdir()] == ["newer"]
