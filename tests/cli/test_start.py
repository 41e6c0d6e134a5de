"""A short command loads only what it needs, and gets the same results for it."""

import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np

import gapless
from gapless._base.compiled import light_entry
from gapless.model.graph import discounted_extremes
from gapless.planning.laurent import optimal_strategies
from tests.varied import KINDS, varied_problem

HEAVY = (
    "gymnasium jinja2 loky matplotlib numba numpy polars rich scipy.sparse scipy.special "
    "scipy.stats xlsxwriter gapless.runs.loops"
)
SCRIPT = f"""
import contextlib, io, sys
from gapless.cli import main

for line in sys.argv[1:]:
    with contextlib.suppress(SystemExit), contextlib.redirect_stdout(io.StringIO()):
        main(line.split())
    print(*(name for name in {HEAVY.split()} if name in sys.modules))
    from gapless._base.compiled import light_entry
    light_entry.seconds_left = 100.0  # however slow this machine is
"""


def test_short_commands_import_only_what_they_need():
    machine = "examples/machine.csv"
    loaded_by_then = {
        "--help": "",
        f"solve {machine} --horizon 10": "numpy polars",
        f"evaluate {machine} examples/machine-new.csv --horizon 10 --until-decided "
        "--baseline examples/machine-policy.csv": "numpy polars",
        "decide examples/trials.csv --policy new --baseline old --binary": "numpy polars",
        f"solve {machine} --discount 0.95": "numpy polars",
    }
    command, root = [sys.executable, "-c", SCRIPT, *loaded_by_then], Path(__file__).parents[2]
    done = subprocess.run(command, cwd=root, text=True, capture_output=True, check=True)
    assert (done.stdout.splitlines(), done.stderr) == (list(loaded_by_then.values()), "")


def figures():
    for seed in range(len(KINDS)):
        for objective in {"horizon": 6}, {"discount": 0.99}:
            problem = varied_problem(seed).posed(**objective)
            solution = gapless.solve(problem)
            yield solution.node_values, solution.policy.play, solution.error, solution.min_gap
            yield gapless.evaluate(problem, "random").value
            yield discounted_extremes(problem.finite().table, problem.start.states, 0.5)
        yield optimal_strategies(problem.finite().table)


def test_plain_python_gives_the_same_bits_as_compiled_code(monkeypatch):
    monkeypatch.setattr(light_entry, "seconds_left", 0.0)
    compiled = list(figures())
    monkeypatch.setattr(light_entry, "seconds_left", 1e3)
    modules = [module for name, module in sys.modules.items() if name.startswith("gapless.")]
    entries = {e for module in modules for e in vars(module).values() if isinstance(e, light_entry)}
    for each in entries:
        monkeypatch.setattr(each, "_function", Mock(wraps=each._function))
    np.testing.assert_equal(list(figures()), compiled)
    assert [each.__name__ for each in entries if not each._function.called] == []
