"""`check` judges the object that it was given, or refuses."""

import importlib
import importlib.util
import os
import shutil
import subprocess
import sys
from functools import partial
from textwrap import dedent

import pytest

from pytest_gemm import UsageError, check

CORRECT = "def matmul(a, b):\n    return a @ b\n"
ZEROS = "def matmul(a, b):\n    return 0 * (a @ b)\n"
needs_cc = pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield tmp_path
    for name, module in list(sys.modules.items()):
        if str(vars(module).get("__file__")).startswith(str(tmp_path)):
            del sys.modules[name]


def load(path, source, name=None):
    path.parent.mkdir(exist_ok=True)
    path.write_text(dedent(source))
    spec = importlib.util.spec_from_file_location(name or path.stem, path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def quick(function, **keys):
    return check(function, level="quick", shapes=["2x3x4"], dtypes="f32", budget=0, **keys)


def is_wrong(report):
    """By its values: a copy that merely raised in the worker would fail too."""
    return not report.passed and "raises" not in report.findings[0].message


def test_files_with_one_module_name_are_told_apart(folder):
    (folder / "solution.py").write_text(CORRECT)
    wrong = load(folder / "first" / "solution.py", ZEROS)
    assert is_wrong(quick(wrong.matmul))
    (folder / "solution.py").write_text(ZEROS)
    correct = load(folder / "second" / "solution.py", CORRECT)
    assert quick(correct.matmul).passed


def test_a_file_that_has_changed_or_gone_does_not_matter(folder):
    source = "def matmul(a, b):\n    from scale import ONE\n    return abs(-ONE) * (a @ b)"
    kernel = load(folder / "kernel.py", source)
    load(folder / "elsewhere" / "scale.py", "ONE = 1")
    (folder / "kernel.py").write_text("abs = float\n" + ZEROS)
    shutil.rmtree(folder / "elsewhere")
    assert quick(kernel.matmul).passed


def test_a_changed_global_is_seen(folder):
    tiled = load(
        folder / "tiled.py", "BLOCK = 99\ndef matmul(a, b): return a[:, :BLOCK] @ b[:BLOCK]"
    )
    tiled.BLOCK = 1
    assert is_wrong(quick(tiled.matmul))


def test_every_way_to_reach_changed_state_is_followed(folder, monkeypatch):
    helpers = load(
        folder / "helpers.py",
        """
        import functools
        DOTTED = LAZY = HELD = CACHED = DECORATED = 0
        TABLE = {"one": 0}
        def patched(): return 0
        def recoded(): return 0
        def defaulted(one=0): return one
        @functools.cache
        def cached(): return CACHED
        @functools.singledispatch
        def decorated(_): return DECORATED
        """,
    )
    indirect = load(
        folder / "indirect.py", "SPELLED = 0\ndef computed(): return globals()['spelled'.upper()]"
    )
    kernel = load(
        folder / "kernel.py",
        """
        import math, threading
        from concurrent.futures import ThreadPoolExecutor
        import helpers
        from helpers import TABLE, cached, decorated, defaulted, recoded
        LOCK, POOL, UNUSED = threading.Lock(), ThreadPoolExecutor(1), (x for x in ())
        from indirect import computed
        class Base:
            inherited = 0
        class Kernel(Base):
            def __init__(self): self.own, self.backend = 0, helpers
            def matmul(self, a, b, *, bound=0):
                from helpers import LAZY
                ones = [
                    helpers.DOTTED, LAZY, self.backend.HELD, TABLE["one"], helpers.patched(),
                    recoded(), defaulted(), cached(), decorated(0), self.inherited, self.own,
                    bound, computed(), math.ulp(0),
                ]
                assert all(one == 1 for one in ones), ones
                with LOCK:
                    return POOL.submit(lambda: a @ b).result()
        """,
    )
    one = 1
    vars(helpers).update(DOTTED=1, LAZY=1, HELD=1, CACHED=1, DECORATED=1, patched=lambda: one)
    helpers.TABLE["one"] = kernel.Base.inherited = indirect.SPELLED = 1
    helpers.recoded.__code__, helpers.defaulted.__defaults__ = (lambda: 1).__code__, (1,)
    monkeypatch.setattr("math.ulp", lambda _: 1)
    instance = kernel.Kernel()
    instance.own = 1
    report = quick(partial(instance.matmul, bound=1))
    assert report.passed, report


@pytest.mark.skipif(not importlib.util.find_spec("numba"), reason="numba is not installed")
def test_numba_compiles_the_helpers_as_they_are_now(folder):
    helpers = load(folder / "helpers.py", "def one(): return 0")
    source = "import helpers, numba\none = numba.njit(lambda: helpers.one())\n"
    kernel = load(folder / "kernel.py", source + "def matmul(a, b): return one() * (a @ b)")
    helpers.one = kernel.numba.njit(lambda: 1)
    assert quick(kernel.matmul).passed


def test_what_cannot_be_sent_is_refused_by_name(folder):
    source = "STEPS = (x for x in ())\ndef matmul(a, b):\n    next(STEPS, 0)\n    return a @ b"
    kernel = load(folder / "kernel.py", source)
    with pytest.raises(UsageError, match=r"uses kernel\.STEPS.*generator.*in_process=True"):
        quick(kernel.matmul)


def test_a_function_that_a_library_decorated_is_refused_once_its_file_differs(folder):
    decorator = "import numpy\n@numpy.errstate(all='ignore')\n"
    kernel = load(folder / "kernel.py", decorator + ZEROS)
    (folder / "kernel.py").write_text(decorator + CORRECT)
    with pytest.raises(UsageError, match="no longer gives the same matmul"):
        quick(kernel.matmul)


def build(factor):
    source = f"float scaled(const float *x, double by) {{ return {factor} * by * *x; }}"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "new.so"]
    subprocess.run(command, input=source, text=True, check=True)
    os.replace("new.so", "libscale.so")


THROUGH_CTYPES = """
import ctypes
import numpy as np
import pytest_gemm

library = ctypes.CDLL("./libscale.so")
library.scaled.argtypes = [np.ctypeslib.ndpointer(np.float32), ctypes.c_double]
library.scaled.restype = ctypes.c_float
again = library["scaled"]
again.argtypes, again.restype = [ctypes.POINTER(ctypes.c_float), ctypes.c_double], ctypes.c_float

def matmul(a, b):
    return library.scaled(np.full(1, 2, np.float32), 0.5) * again(ctypes.c_float(4), 0.25) * (a @ b)

if __name__ == "__main__":
    report = pytest_gemm.check(matmul, level="quick", shapes=["2x3x4"], dtypes="f32", budget=0)
    assert report.passed, report
"""


@needs_cc
def test_a_script_may_use_a_global_shared_library(folder):
    build(1)
    (folder / "script.py").write_text(THROUGH_CTYPES)
    run = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


@needs_cc
@pytest.mark.skipif(sys.platform != "linux", reason="only Linux tells which file was loaded")
def test_a_shared_library_that_was_rebuilt_is_refused(folder):
    build(0)
    kernel = load(folder / "kernel.py", THROUGH_CTYPES)
    build(1)
    with pytest.raises(UsageError, match=r"libscale\.so is no longer the file that was loaded"):
        quick(kernel.matmul)


def test_annotations_are_never_evaluated(folder):
    lazy = "" if sys.version_info >= (3, 14) else "from __future__ import annotations"
    kernel = load(
        folder / "kernel.py",
        f"""
        {lazy}
        import dataclasses, typing
        if typing.TYPE_CHECKING:
            from nowhere import Matrix
        @dataclasses.dataclass
        class Kernel:
            last: Matrix = None
            def __call__(self, a: Matrix, b: Matrix) -> Matrix:
                return a @ b
        """,
        name="annotated",
    )
    assert quick(kernel.Kernel()).passed


def test_a_setting_of_an_installed_package_is_kept(folder, monkeypatch):
    source = """
        SCALE = 1
        def _scale(): return SCALE
        def matmul(a, b): return _scale() * (a @ b)
    """
    installed = load(folder / "site-packages" / "installed.py", source)
    monkeypatch.syspath_prepend(folder / "site-packages")
    assert quick(installed.matmul).passed
    installed.SCALE = 0
    assert is_wrong(quick(installed.matmul))
    assert is_wrong(quick(lambda a, b: installed.matmul(a, b)))


SCALED = "def matmul(a, b):\n    return SCALE * (a @ b)\n"
# Each kernel is correct only if the worker sees that SCALE was changed from 0 to 1.
DECORATED = {
    "numba": "import numba\nmatmul = numba.njit(lambda a, b: SCALE * (a @ b))",
    "numba.extending": """
        import numba.extending
        @numba.extending.register_jitable
        def scale(): return SCALE
        jitted = numba.njit(lambda: scale())
        def matmul(a, b): return jitted() * (a @ b)
    """,
    "jax": "import jax\n@jax.jit\n" + SCALED,
    "torch": "import torch\n@torch.compile(backend='eager')\n" + SCALED,
    "torch.nn": """
        import torch
        class Model(torch.nn.Module):
            def __init__(self): super(Model, self).__init__()
            @torch.no_grad()
            def forward(self, a, b): return SCALE * (a @ b)
        matmul = Model()
    """,
    "torch.library": """
        import torch
        @torch.library.custom_op("sent::product", mutates_args=())
        def product(a: torch.Tensor, b: torch.Tensor) -> torch.Tensor: return SCALE * (a @ b)
        def matmul(a, b): return torch.ops.sent.product(a, b)
    """,
}


@pytest.mark.libraries
@pytest.mark.parametrize("library", DECORATED)
def test_a_function_that_a_library_decorated_sees_a_changed_global(folder, library):
    """It runs in a script, since JAX warns of every later fork in the process that uses it."""
    if not importlib.util.find_spec(library.partition(".")[0]):
        pytest.skip(f"{library} is not installed")
    (folder / "kernel.py").write_text("SCALE = 0\n" + dedent(DECORATED[library]))
    script = """
        import kernel, pytest_gemm
        kernel.SCALE = 1
        report = pytest_gemm.check(
            kernel.matmul, level="quick", shapes=["2x3x4"], dtypes="f32", budget=0
        )
        assert report.passed, report
    """
    run = subprocess.run([sys.executable, "-c", dedent(script)], capture_output=True, text=True)
    assert run.returncode == 0, run.stderr


def test_numba_compiles_a_signature_after_its_helpers_arrive(folder):
    numba = pytest.importorskip("numba")
    helpers = load(folder / "helpers.py", "import numba\nscale = numba.njit(lambda: 0)")
    source = "import helpers\ndef matmul(a, b): return scale() * helpers.scale() * (a @ b)"
    kernel = load(folder / "kernel.py", source + "\ndef plain(): return helpers.scale()")
    helpers.scale = numba.njit(lambda: 1)
    kernel.scale = numba.njit("int64()")(kernel.plain)
    assert quick(kernel.matmul).passed


def test_closures_go_on_sharing_a_variable():
    scale = 0

    def prepare():
        nonlocal scale
        scale = 1

    def matmul(a, b):
        prepare()
        return scale * (a @ b)

    assert quick(matmul).passed


@needs_cc
def test_a_structure_may_be_among_the_argtypes(folder):
    build(1)
    source = """
        import ctypes
        class Box(ctypes.Structure):
            _fields_ = [("values", ctypes.c_float * 1)]
        scaled = ctypes.CDLL(__file__.replace("kernel.py", "libscale.so")).scaled
        scaled.argtypes, scaled.restype = [ctypes.POINTER(Box), ctypes.c_double], ctypes.c_float
        def matmul(a, b): return scaled(Box((2,)), 0.5) * (a @ b)
    """
    assert quick(load(folder / "kernel.py", source).matmul).passed
