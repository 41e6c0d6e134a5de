"""How soon an installed wheel gives its first results. It needs the package index.

`start.py COMMIT` also times the short commands of that commit's wheel, by turns with this one's.
"""

import io
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
import time
from collections import defaultdict
from pathlib import Path
from statistics import median

from common import HERE, show

ROUNDS, REPEATS = 3, 9
LEARN = "learn gym:FrozenLake-v1 --until-width 0.1 --out run --overwrite"
SHORT = {
    "solve, with a horizon": "solve examples/machine.csv --horizon 10",
    "solve, with a discount": "solve examples/machine.csv --discount 0.95",
    "evaluate": "evaluate examples/machine.csv examples/machine-new.csv --horizon 10 "
    "--baseline examples/machine-policy.csv --until-decided",
}


def uv(*arguments):
    command = [Path(sys.executable).with_name("uv"), "--quiet", "--no-config", *arguments]
    subprocess.run(command, check=True)


class Install:
    """A wheel in an environment of its own, with no bytecode yet."""

    def __init__(self, source, folder):
        self.home, self.environment = folder / "home", folder / "venv"
        self.python = self.environment / "bin" / "python"
        uv("build", "--wheel", "--python", sys.executable, "--out-dir", folder, source)
        uv("venv", "--python", sys.executable, self.environment)
        uv("pip", "install", "--python", self.python, *folder.glob("*.whl"))
        self.new_home()

    def new_home(self):
        shutil.rmtree(self.home, ignore_errors=True)
        shutil.copytree(HERE.parent / "examples", self.home / "examples")

    def remove(self, pattern):
        for file in list(self.environment.rglob(pattern)):
            file.unlink()

    def first_and_later(self):
        """With a new home, so with no cache of Matplotlib's fonts, and nothing compiled here."""
        self.new_home()
        self.remove("__pycache__/*.compiled")
        return self.seconds(LEARN), min(self.seconds(LEARN) for _ in range(2))

    def seconds(self, line):
        command = [self.environment / "bin" / "gapless", *line.split()]
        alone, began = {"HOME": str(self.home), "PATH": os.defpath}, time.perf_counter()
        subprocess.run(command, cwd=self.home, env=alone, capture_output=True, check=True)
        return time.perf_counter() - began


def first_learn(work, install, removed=None):
    times = []
    for _ in range(ROUNDS):
        if removed:
            install.remove(removed)
        times.append(install.first_and_later())
    first, later = map(median, zip(*times, strict=True))
    ratios = [first / later for first, later in times]
    show(work, f"{first:.1f} s, then {later:.1f} s", f"{min(ratios):.1f} to {max(ratios):.1f}×")


def short_commands(installs):
    for work, line in SHORT.items():
        times = defaultdict(list)
        for _ in range(1 + REPEATS):
            for name, install in installs.items():
                times[name].append(install.seconds(line))
        show(work, *(f"{median(each[1:]):.2f} s {name}" for name, each in times.items()))


with tempfile.TemporaryDirectory() as scratch:
    installs = {"now": Install(HERE.parent, Path(scratch, "now"))}
    for commit in sys.argv[1:]:
        packed = subprocess.check_output(["git", "archive", commit], cwd=HERE.parent)
        source = Path(scratch, commit, "source")
        with tarfile.open(fileobj=io.BytesIO(packed)) as archive:
            archive.extractall(source, filter="data")
        installs[f"at {commit}"] = Install(source, source.parent)
    now = installs["now"]
    first_learn("The first learn, with no bytecode", now, "*.pyc")
    first_learn("The first learn", now)
    short_commands(installs)
    first_learn("The first learn, if the wheel's code does not fit", now, "*.compiled")
