"""Compiling CPU kernels, and their files."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest
from numba.core.codegen import JITCPUCodegen, get_host_cpu_features
from numba.core.compiler import CompileResult

from gpuhog import HOG
from gpuhog.backends.cpu import cache_files, caching, compiler
from gpuhog.backends.cpu.jit import array_type, inner, viewed
from gpuhog.backends.cpu.lattice.variants import VARIANTS
from gpuhog.backends.cpu.skimage import blocks
from gpuhog.geometry import Lattice
from tests.support import run_cli

CPU = Path(caching.__file__).parent


@inner
def times(value, factor):
    return value * factor


def doubled(value):
    return times(value, 2)


@pytest.fixture
def folders(monkeypatch, tmp_path):
    folders = [tmp_path / "first", tmp_path / "second"]
    monkeypatch.setattr(cache_files, "_folders", lambda: folders)
    return folders


@pytest.fixture
def compiles(caplog):
    """A function that gets a kernel as a new process would, checks it, and says whether it had to be compiled."""

    def run(kind=numba.int64):
        caching._announce_compiling.cache_clear()
        caching._announce_no_cache.cache_clear()
        caplog.clear()
        assert caching.compile_kernel.__wrapped__(doubled, (kind,))(21) == 42
        return "Compiling" in caplog.text

    return run


def test_each_signature_is_compiled_once(folders, compiles):
    assert [compiles(), compiles(), compiles(numba.float64), compiles(numba.float64)] == [True, False, True, False]
    assert [path.suffix for path in folders[0].iterdir()] == [".kernel"] * 2


def test_a_read_only_folder_is_read_and_the_next_takes_what_it_lacks(folders, compiles, monkeypatch):
    compiles()
    is_writable = cache_files._is_writable
    monkeypatch.setattr(cache_files, "_is_writable", lambda folder: folder != folders[0] and is_writable(folder))
    assert [compiles(), compiles(numba.float64), compiles(numba.float64)] == [False, True, False]
    assert [len(list(folder.iterdir())) for folder in folders] == [1, 1]


def test_with_no_folder_a_call_warns_and_the_command_fails(folders, compiles, caplog):
    for folder in folders:
        folder.write_text("a file is in the way")
    assert compiles()
    assert "in every run" in caplog.text
    with caching.in_advance(), pytest.raises(PermissionError):
        compiles()
    assert "NUMBA_CACHE_DIR" in run_cli("compile", status=1).output


@pytest.mark.parametrize("kept", [0, 0.5, 1])
def test_a_damaged_file_is_replaced(folders, compiles, kept):
    compiles()
    [path] = folders[0].iterdir()
    content = bytearray(path.read_bytes())
    content[len(content) // 2] ^= 0xFF
    path.write_bytes(content[: int(kept * len(content))])
    assert [compiles(), compiles()] == [True, False]


@pytest.mark.parametrize(
    ("owner", "name"),
    [(CompileResult, "_reduce"), (CompileResult, "_rebuild"), (compiler._KernelLibrary, "_optimize_final_module")],
)
def test_a_change_in_numbas_private_methods_costs_only_time(folders, compiles, monkeypatch, owner, name):
    monkeypatch.setattr(owner, name, lambda: None)  # as if it took other arguments
    assert compiles()
    assert compiles() == (owner is CompileResult)


def test_other_users_of_numba_are_left_alone(folders, compiles):
    compiles()
    assert numba.njit(lambda value: max(times(value, 3), 0))(5) == 15


def test_a_view_has_numpys_length_and_values(folders):
    def as_halves(values):
        return viewed(values, np.uint16)

    values = np.random.default_rng(0).random(7, np.float32)
    kernel = caching.compile_kernel.__wrapped__(as_halves, (array_type(np.float32, 1),))
    np.testing.assert_array_equal(kernel(values), values.view(np.uint16), strict=True)


def test_only_the_instructions_of_an_x86_processor_count(monkeypatch):
    def name_on(processor, features, triple="x86_64-unknown-linux-gnu", is_complete=True):
        monkeypatch.setattr(JITCPUCodegen, "magic_tuple", lambda _: (triple, processor, features))
        host = (lambda: features) if is_complete else get_host_cpu_features
        monkeypatch.setattr("numba.core.codegen.get_host_cpu_features", host)
        return cache_files.name_of(doubled, (), {})

    name = name_on("znver3", "+avx2,-avx512f,+clzero,+fma,+rdpru")
    assert name_on("skylake", "+avx2,-avx512f,-clzero,+fma,-rdpru,+sgx") == name
    assert name_on("znver3", "+avx2,+avx512f,+clzero,+fma,+rdpru") != name
    assert name_on("znver3", "+avx2,-avx512f,+clzero,-fma,+rdpru") != name
    assert name_on("skylake", "+sse2", is_complete=False) != name_on("generic", "+sse2", is_complete=False)
    assert name_on("neoverse-n1", "+neon", "aarch64-linux") != name_on("neoverse-v2", "+neon", "aarch64-linux")


def test_an_edit_renames_the_kernels_that_use_it_and_a_move_renames_none(monkeypatch, tmp_path):
    def constants(name):
        descriptor = getattr(HOG, name)().descriptor
        return numba.typeof((0, VARIANTS[name].Constants.of(Lattice(descriptor, (8, 8)), False)))

    kernels = {name: (doubled, (constants(name),)) for name in VARIANTS} | {"skimage": (blocks.describe, ())}

    def names():
        return {name: cache_files.name_of(*kernel, {}) for name, kernel in kernels.items()}

    monkeypatch.setattr(cache_files, "_sources_hash", cache_files._sources_hash.__wrapped__)
    before, copy = names(), tmp_path / "backends/cpu"
    for part in ("backends", "geometry"):
        skipped = shutil.ignore_patterns("__pycache__")
        shutil.copytree(CPU.parents[1] / part, tmp_path / part, ignore=skipped, copy_function=shutil.copyfile)
    monkeypatch.setattr(cache_files, "_CPU", copy)
    assert names() == before
    edits = {f"{name}/blocks.py": {name} for name in kernels} | {"simd.py": {*kernels}}
    for file, users in (edits | {"../../geometry/plan.py": {*kernels}}).items():
        with (copy / file).open("a") as source:
            source.write("# edited\n")
        after = names()
        assert {name for name in kernels if after[name] != before[name]} == users, file
        before = after


def test_shared_kernels_reach_a_descriptors_code_only_by_its_constants():
    """Otherwise an edit to that code would leave them stale."""
    for name in cache_files.DESCRIPTORS:
        mention = re.compile(rf"^from gpuhog.backends.cpu(\.{name}\b| import (\([^)]*|.*)\b{name}\b)", re.MULTILINE)
        outside = (path for path in CPU.rglob("*.py") if path.parent.name != name)
        users = {path.name for path in outside if mention.search(path.read_text(encoding="utf-8"))}
        assert users
        assert users <= {"backend.py", "catalogue.py", "variants.py"}, name


NOTING_CALLERS = """
import sys
from unittest.mock import Mock
import gpuhog.cli, joblib
from gpuhog.backends.cpu import caching, catalogue, linking

def note(function, *_, **__):
    caller = sys._getframe(1)
    print(caller.f_code.co_filename, caller.f_lineno)
    return compile_kernel(function, *_, **__)

compile_kernel = caching.compile_kernel
for module in list(sys.modules.values()):
    if module.__name__.startswith("gpuhog") and vars(module).get("compile_kernel") is compile_kernel:
        module.compile_kernel = note
caching._compiled = lambda *_, **__: Mock(overloads={0: Mock()})
linking.binding, linking.types.CompileResultWAP = Mock(), lambda _: Mock(__wrapper_address__=int)
gpuhog.cli.compile._search_with = lambda model: None
joblib.cpu_count = lambda: 1
gpuhog.cli.main(["compile"])
"""


def test_the_command_asks_for_every_kernel(tmp_path):
    """With a compiler that does nothing, since the real one would take a minute."""
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", NOTING_CALLERS], env=environment, text=True)
    calls = {
        f"{path} {number}"
        for path in set(CPU.rglob("*.py")) - {CPU / "caching.py"}
        for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1)
        if "compile_kernel(" in line
    }
    assert set(printed.splitlines()) == {*calls, f"The kernels are in {tmp_path / 'gpuhog'}"}
