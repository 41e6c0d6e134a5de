"""Start-up time and peak memory of whole commands, each in a process of its own."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from common import ask_peer, dense, show

import gapless

HEADLINE = "learn gym:FrozenLake-v1 --until-width 0.1"


def measure(line, repeats=3, **environment):
    """The least seconds that `gapless LINE` takes, and its peak megabytes."""
    command, times = [Path(sys.executable).with_name("gapless"), *line.split()], []
    for _ in range(repeats):
        began = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = subprocess.Popen(command, env={**os.environ, **environment}, **quiet)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, line
        times.append(time.perf_counter() - began)
    return f"{min(times):.2f} s", f"{usage.ru_maxrss / 1024:.0f} MB"


with tempfile.TemporaryDirectory() as folder:
    saving = f"{HEADLINE} --out {folder}/run --overwrite"
    show("--help", *measure("--help"))
    show(
        "The headline command, with nothing compiled",
        *measure(saving, 1, NUMBA_CACHE_DIR=f"{folder}/cache"),
    )
    show("The headline command, once compiled", *measure(saving))
for line in (
    "learn riverswim",
    "learn riverswim --algorithm nash-q --episodes 10000",
    "learn riverswim --algorithm nash-q --episodes 10000000",
    "learn gym:FrozenLake-v1 --horizon 20 --episodes 5000",
    "learn tic-tac-toe --until-width 0.1",
):
    show(line, *measure(line, 2))
peer = ask_peer("rlberry", "ucbvi", dense(gapless.load("gym:FrozenLake-v1", 20)), episodes=5_000)
show("rlberry's UCBVI, FrozenLake, 5,000 episodes", "", f"{peer['megabytes']:.0f} MB")
