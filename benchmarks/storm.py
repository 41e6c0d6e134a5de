"""Solving and loading beside Storm's sound mode, and how both grow with the states.

    python benchmarks/storm.py FOLDER

FOLDER holds the models named below, from the Quantitative Verification Benchmark Set and the PRISM
Benchmark Suite. Times are CPU seconds, those of child processes included. The two tools take
turns, and the best of each counts.
"""

import os
import resource
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import psutil
import stormpy
from common import show

import gapless

PRECISION, FINEST = 1e-6, 1e-12
GOODS = "B=200,GOLD_TO_COLLECT={0},GEM_TO_COLLECT={0}"
# Every family that Storm's sound mode can solve and that has a constant for its size.
DOZEN = [
    ("consensus.2.prism", "K=16", 'R{"steps"}max=? [F "finished"]'),
    ("consensus.4.prism", "K=4", 'Pmax=? [F "finished"&!"agree"]'),
    ("consensus.4.prism", "K=4", 'R{"steps"}min=? [F "finished"]'),
    ("csma.4-2.prism", "", 'R{"time"}max=? [F "all_delivered"]'),
    ("firewire_abst.prism", "delay=36", 'R{"time"}min=? [F "done"]'),
    ("firewire_dl.prism", "delay=3,deadline=800", "Pmin=? [F s=9]"),
    ("haddad-monmege.pm", "N=18,p=0.7", 'P=? [F "Target"]'),
    ("pacman.nm", "MAXSTEPS=20", 'Pmin=? [F "Crash"]'),
    ("resource-gathering.pm", GOODS.format(50), 'Tmin=? [F "success"]'),
    ("wlan.4.prism", "COL=0", 'R{"time"}max=? [F s1=12&s2=12]'),
    ("wlan.4.prism", "COL=0", 'R{"cost"}min=? [F s1=12&s2=12]'),
    ("zeroconf.prism", "N=1000,K=4,reset=false", "Pmax=? [F l=4&ip=1]"),
]
GROWING = [
    ("firewire_dl.prism", "delay=3,deadline={}", "Pmin=? [F s=9]", (800, 5_700)),
    ("resource-gathering.pm", GOODS, 'Tmin=? [F "success"]', (40, 129)),
]
AVERAGES = [
    ("resource-gathering.pm", GOODS.format(15), "rew_gold"),
    ("wlan.0.prism", "COL=0", "cost"),
]


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def by_turns(*works, repeats=5):
    """The least time of each of `works`, and its last result."""
    times, results = [float("inf")] * len(works), [None] * len(works)
    for _ in range(repeats):
        for at, work in enumerate(works):
            results[at], began = None, cpu_seconds()
            results[at] = work()
            times[at] = min(times[at], cpu_seconds() - began)
    return times, results


def storm_build(file, constants, formula):
    program = stormpy.parse_prism_program(str(file), prism_compatibility=True)
    asked = stormpy.parse_property(formula, program)
    program, (asked,) = stormpy.instantiate_constants(program, constants, asked)
    return stormpy.build_model(program, [asked]), asked


def storm_solve(model, asked, precision):
    """The precision is relative. No policy is asked for."""
    environment = stormpy.environments.sound()
    environment.solver().min_max().precision = stormpy.Rational(precision)
    result = stormpy.model_checking(model, asked, environment=environment)
    return result.get_value(model.initial_states[0])


def ratio(ours, theirs):
    return f"{ours:.3f}/{theirs:.3f} s = {ours / theirs:.2f}"


def side_by_side(file, constants, formula):
    loading, (problem, built) = by_turns(
        lambda: gapless.load(file, constants=constants, property=formula),
        lambda: storm_build(file, constants, formula),
        repeats=3,
    )
    # Ours is absolute, so it is scaled to be no looser than Storm's at the start.
    tolerance = PRECISION * min(1.0, abs(gapless.solve(problem).value))
    times, (rough, storm_rough, exact, storm_exact) = by_turns(
        lambda: gapless.solve(problem, tolerance=tolerance),
        lambda: storm_solve(*built, PRECISION),
        lambda: gapless.solve(problem),
        lambda: storm_solve(*built, FINEST),
    )
    assert rough.error <= tolerance
    for ours, theirs, precision in ((rough, storm_rough, PRECISION), (exact, storm_exact, FINEST)):
        assert abs(ours.value - theirs) <= ours.error + precision * abs(theirs)
        played = gapless.evaluate(problem, ours.policy)
        assert abs(played.value - ours.value) <= ours.error + played.error
    figures = ratio(*times[:2]), ratio(*times[2:]), f"{exact.error:.1e}", ratio(*loading)
    show(f"{file.name}, {exact.states:,} states", *figures)


def growth(file, constants, formula):
    """In a fresh process, so that what is resident is this model's alone."""
    gapless.solve(gapless.load("pig", target=20))  # loads the compiled code
    (loading,), (problem,) = by_turns(
        lambda: gapless.load(file, constants=constants, property=formula), repeats=1
    )
    Path("/proc/self/clear_refs").write_text("5")  # forgets the peak so far
    before = psutil.Process().memory_info().rss
    (solving,), (solution,) = by_turns(lambda: gapless.solve(problem))
    status = dict(line.split(":", 1) for line in Path("/proc/self/status").read_text().splitlines())
    added = 1024 * int(status["VmHWM"].split()[0]) - before
    built = storm_build(file, constants, formula)
    (storm,), _ = by_turns(lambda: storm_solve(*built, FINEST), repeats=2)
    figures = ratio(solving, storm), f"{added / 1e6:.0f} MB", f"{loading:.1f} s"
    show(f"{file.name}, {solution.states:,} states", *figures)


def average(file, constants, reward):
    problem = gapless.load(file, constants=constants, reward=reward, average=True)
    built = storm_build(file, constants, f'R{{"{reward}"}}max=? [LRA]')
    times, (ours, theirs) = by_turns(
        lambda: gapless.solve(problem, tolerance=PRECISION), lambda: storm_solve(*built, PRECISION)
    )
    assert abs(ours.value - theirs) <= ours.error + 10 * PRECISION * abs(theirs)
    show(
        f"{file.name}, {ours.states:,} states", ratio(*times), f"{ours.value:.9g}", f"{theirs:.9g}"
    )


def main(folder):
    show("gapless/Storm", "Solving to 1e-6", "By default, and to 1e-12", "Our error", "Loading")
    for name, *asked in DOZEN:
        side_by_side(folder / name, *asked)
    show("Long-run average", "Solving to 1e-6", "Our value", "Storm's")
    for name, *asked in AVERAGES:
        average(folder / name, *asked)
    show("Ten times the states", "By default, and to 1e-12", "Memory to solve", "Loading")
    os.environ["MALLOC_MMAP_THRESHOLD_"] = (
        "65536"  # or memory freed by loading would be reused unseen
    )
    for name, constants, formula, sizes in GROWING:
        for size in sizes:
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                fresh.submit(growth, folder / name, constants.format(size), formula).result()


if __name__ == "__main__":
    main(Path(sys.argv[1])) if len(sys.argv) == 2 else sys.exit(__doc__)
