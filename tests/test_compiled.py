"""The disk cache, tried on a copy of the package whose source can be edited."""

import os
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest
from numba.core.codegen import JITCPUCodegen
from scipy import stats

import gapless
from gapless._base import compile_cache, streams
from gapless._base.compiled import entry, kernel

PROBE = """
import gapless.model.helper
from gapless._base.compiled import entry
from gapless.model import helper
from gapless.model.helper import answer

@entry
def by_name():
    return answer()

@entry
def by_module():
    return helper.answer()

@entry
def by_path():
    return gapless.model.helper.answer()
"""
HELPER = """
from gapless._base.compiled import kernel
from gapless.model.figures import ANSWER

@kernel
def answer():
    return ANSWER + {}
"""
RUN = """
from numba.core import event
from gapless.model.probe import by_module, by_name, by_path
with event.install_recorder("numba:compile") as compiles:
    print(*{by_name(), by_module(), by_path()}, bool(compiles.buffer))
"""


@pytest.fixture
def model(tmp_path):
    source, compiled = Path(gapless.__file__).parent, shutil.ignore_patterns("__pycache__")
    return shutil.copytree(source, tmp_path / "gapless", ignore=compiled) / "model"


def run(model, constant, term, **environment):
    (model / "probe.py").write_text(PROBE)
    (model / "figures.py").write_text(f"ANSWER = {constant}")
    (model / "helper.py").write_text(HELPER.format(term))
    command = [sys.executable, "-Bc", RUN]
    environment = {"NUMBA_CACHE_DIR": "", "PYTHONPATH": ""} | environment
    done = subprocess.run(
        command, cwd=model.parents[1], text=True, capture_output=True, env=os.environ | environment
    )
    return done.stdout.split(), done.stderr


def test_compiled_code_is_reused_until_a_kernel_or_a_constant_changes(model):
    results = [run(model, *edit)[0] for edit in [(1, 0), (1, 0), (1, 2), (5, 2)]]
    assert results == [["1", "True"], ["1", "False"], ["3", "True"], ["7", "True"]]


def test_a_damaged_cache_is_compiled_around_and_mended(model):
    run(model, 1, 0)
    cached = sorted((model.parent / "__pycache__").glob("*.compiled"))
    for path, damage in zip(cached, (b"", b"\0" * 100, cached[2].read_bytes()[:-9]), strict=True):
        path.write_bytes(damage)
    assert [run(model, 1, 0) for _ in range(2)] == [(["1", "True"], ""), (["1", "False"], "")]


@pytest.mark.parametrize(
    ("built_for", "is_used"),
    [
        (("linux", "generic", ""), True),
        (("linux", "skylake-avx512", "+avx512f"), False),
        (("windows", "generic", ""), False),
    ],
)
def test_a_wheels_code_is_used_only_where_it_can_run(built_for, is_used, tmp_path, monkeypatch):
    def compiles(machine, folder):
        monkeypatch.setattr(JITCPUCodegen, "magic_tuple", lambda _: machine)
        monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / folder))
        assert entry(streams.uniform)(np.zeros(1, np.uint64)) == pytest.approx(0.8833108)
        return (tmp_path / folder).exists()

    assert compiles(built_for, "builder")
    monkeypatch.setattr(compile_cache, "_PRECOMPILED", tmp_path / "builder" / "gapless")
    assert compiles(("linux", "znver2", "+avx2"), "user") != is_used


def test_the_wheel_compiles_commands_that_the_docs_show_and_so_test():
    root = Path(__file__).parents[1]
    settings = tomllib.loads((root / "pyproject.toml").read_text())["tool"]["hatch"]["build"]
    pages = [root / "README.md", *root.glob("docs/**/*.md")]
    shown = " ".join(" ".join(page.read_text() for page in pages).replace("\\\n", "").split())
    for command in settings["targets"]["wheel"]["hooks"]["custom"]["commands"]:
        assert f"$ gapless {command}" in shown


def test_switching_the_compiler_off_gets_a_message(model):
    assert "Unset NUMBA_DISABLE_JIT" in run(model, 1, 0, NUMBA_DISABLE_JIT="1")[1]


def test_with_nowhere_to_write_it_compiles_and_says_so_once(model):
    (model.parent / "__pycache__").touch()  # a file in the way stops even root
    nowhere = dict.fromkeys(("HOME", "XDG_CACHE_HOME"), os.devnull)
    result, errors = run(model, 1, 0, **nowhere)
    assert (result, errors.count("NUMBA_CACHE_DIR")) == (["1", "True"], 1)


class Inner(NamedTuple):
    flag: bool
    row: np.ndarray
    scale: float


class Outer(NamedTuple):
    inner: Inner
    count: int


Inner.__module__ = Outer.__module__ = "gapless.model"  # only ours are passed by pointer
CONSTANT = Outer(Inner(False, np.array([7], np.int32), 0.5), 1)


@kernel
def weigh(outer, times=2):
    flag, row, scale = outer.inner
    return flag + row[0] * scale * times + outer[-1]


@entry
def weigh_all(outer, found):
    inner = outer.inner
    found[0] = weigh(outer, inner.row[1])
    inner.row[0] = 5  # the record is constant, but its arrays are not
    found[1] = weigh(outer)
    found[2] = weigh(Outer(inner, 100), times=3)
    found[3] = weigh(CONSTANT)


def test_a_record_reads_alike_from_python_from_a_kernel_and_as_a_constant():
    found = np.zeros(4)
    weigh_all(Outer(Inner(True, np.array([3, -4], np.int32), 1.5), 10), found)
    assert found.tolist() == [1 - 18 + 10, 1 + 15 + 10, 1 + 22.5 + 100, 7 + 1]


@entry
def draw(source, table):
    for row in table:
        row[0], row[1] = streams.uniform(source), streams.normal(source)
        row[2], row[3] = streams.gamma(source, 1.0), streams.gamma(source, 7.5)


def test_streams_have_the_distributions_that_they_name():
    table = np.zeros((20_000, 4))
    draw(streams.stream(0), table)
    laws = stats.uniform(), stats.norm(), stats.gamma(1), stats.gamma(7.5)
    assert min(stats.kstest(table[:, i], law.cdf).pvalue for i, law in enumerate(laws)) > 0.001

    # The first output of SplitMix64's reference code, from the state 0.
    draw(np.zeros(1, np.uint64), table)
    assert table[0, 0] == pytest.approx(0xE220A8397B1DCDAF / 2**64, abs=1e-15)
