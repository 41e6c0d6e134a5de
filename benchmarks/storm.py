"""Solving and loading beside Storm's sound mode, and how both grow with the states.

    python benchmarks/storm.py FOLDER [dozen] [average] [growth] [--runs N]

FOLDER holds the models named below, from the Quantitative Verification Benchmark Set. Times are
CPU seconds, those of threads and child processes included. In a run the two tools take turns, and
the best of each counts. A ratio is our time over Storm's, printed as its range over the runs.
"""

import argparse
import os
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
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
# A reward is one that the model names, or else 1 in the states that meet a condition. With a
# condition, the gain differs from one end component to another.
AVERAGES = [
    ("csma.3-2.prism", "", "time"),
    ("resource-gathering.pm", GOODS.format(15), "rew_gold"),
    ("resource-gathering.pm", GOODS.format(0), "rew_gem"),
    ("wlan.0.prism", "COL=0", "cost"),
    ("wlan.4.prism", "COL=0", "cost"),
    ("consensus.4.prism", "K=2", "pc1=3&pc2=3&pc3=3&pc4=3&coin1!=coin2"),
    ("csma.3-2.prism", "", "cd1=2"),
    ("zeroconf.prism", "N=1000,K=2,reset=false", "l=4&ip=1"),
]


def cpu_seconds():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def by_turns(*works, repeats=3, seconds=0.2):
    """The least time of each of `works`, and its last result. Quick ones repeat for `seconds`."""
    times, results = [float("inf")] * len(works), [None] * len(works)
    until = cpu_seconds() + seconds
    while (repeats := repeats - 1) >= 0 or cpu_seconds() < until:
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
    """The precision is relative. No policy is asked for.

    A Markov chain goes to another solver, which is left at 1e-6, as it does not finish at 1e-12.
    """
    environment = stormpy.environments.sound()
    environment.solver().min_max().precision = stormpy.Rational(precision)
    result = stormpy.model_checking(model, asked, environment=environment)
    return result.get_value(model.initial_states[0])


def ratio(runs):
    """From our time and Storm's in each run."""
    (ours, theirs), ratios = np.median(runs, axis=0), np.divide(*np.transpose(runs))
    return f"{ours:.2g}/{theirs:.2g} s: {span(ratios)}"


def span(ratios):
    return f"{min(ratios):.2g}" + (f"-{max(ratios):.2g}" if len(ratios) > 1 else "")


def side_by_side(file, constants, formula):
    """Both tools' times to solve roughly, to solve in full and to load; and our full solution."""
    loading, (problem, built) = by_turns(
        lambda: gapless.load(file, constants=constants, property=formula),
        lambda: storm_build(file, constants, formula),
        repeats=1,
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
    finest = PRECISION if formula.startswith("P=") else FINEST
    for ours, theirs, precision in ((rough, storm_rough, PRECISION), (exact, storm_exact, finest)):
        assert abs(ours.value - theirs) <= ours.error + precision * abs(theirs)
        played = gapless.evaluate(problem, ours.policy)
        assert abs(played.value - ours.value) <= ours.error + played.error
    return (times[:2], times[2:], loading), (exact.states, exact.error)


def dozen(folder, runs):
    show("gapless/Storm", "Solving to 1e-6", "By default, and to 1e-12", "Loading", "Our error")
    ratios = []
    side_by_side(folder / DOZEN[0][0], *DOZEN[0][1:])  # imports what is needed
    for name, constants, formula in DOZEN:
        times, facts = zip(
            *(side_by_side(folder / name, constants, formula) for _ in range(runs)), strict=True
        )
        (states, error), times = facts[0], np.swapaxes(times, 0, 1)
        title = f"{name} {formula.partition('=')[0]}, {states:,} states"
        show(title, *map(ratio, times), f"{error:.1e}")
        ratios.append(times[..., 0] / times[..., 1])
    show("Geometric mean", *map(span, np.exp(np.log(ratios).mean(axis=0))))
    show("Median", *map(span, np.median(ratios, axis=0)))
    show("Worst", *map(span, np.max(ratios, axis=0)))


def one_size(file, constants, formula):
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
    figures = ratio([[solving, storm]]), f"{added / 1e6:.0f} MB", f"{loading:.1f} s"
    show(f"{file.name}, {solution.states:,} states", *figures)


def growth(folder, _):
    show("Ten times the states", "By default, and to 1e-12", "Memory to solve", "Loading")
    # Otherwise memory that loading freed would be reused unseen.
    os.environ["MALLOC_MMAP_THRESHOLD_"] = "65536"
    for name, constants, formula, sizes in GROWING:
        for size in sizes:
            with ProcessPoolExecutor(1, get_context("spawn")) as fresh:
                fresh.submit(one_size, folder / name, constants.format(size), formula).result()


def one_average(file, constants, reward, runs):
    with tempfile.TemporaryDirectory() as folder:
        name = reward if reward.isidentifier() else "share"
        added = "" if name == reward else f'\nrewards "{name}" {reward} : 1; endrewards\n'
        copy = Path(folder) / file.name
        copy.write_bytes(file.read_bytes() + added.encode())
        problem = gapless.load(copy, constants=constants, reward=name, average=True)
        built = storm_build(copy, constants, f'R{{"{name}"}}max=? [LRA]')
    tolerance = PRECISION * min(1.0, abs(gapless.solve(problem).value))
    works = (
        lambda: gapless.solve(problem, tolerance=tolerance),
        lambda: storm_solve(*built, PRECISION),
    )
    times, results = zip(*(by_turns(*works) for _ in range(runs)), strict=True)
    ours, theirs = results[0]
    assert ours.error <= tolerance
    assert abs(ours.value - theirs) <= ours.error + 10 * PRECISION * max(1.0, abs(theirs))
    title = f"{file.name} {name}, {ours.states:,} states"
    show(title, ratio(times), f"{ours.value:.9g}", f"{theirs:.9g}")


def average(folder, runs):
    show("Long-run average", "Solving to 1e-6", "Our value", "Storm's")
    for name, constants, reward in AVERAGES:
        one_average(folder / name, constants, reward, runs)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (dozen, average, growth)}
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("parts", nargs="*", default=["dozen", "average"])
    parser.add_argument("--runs", type=int, default=1)
    asked = parser.parse_args()
    for part in asked.parts:
        parts[part](asked.folder, asked.runs)
