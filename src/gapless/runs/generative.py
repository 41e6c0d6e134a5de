"""A run of `learn --generative`, which draws moves from any state until V* is certified.

The search asks for draws, a wave at a time. A checkpoint holds the search as it stood when its
round began, and the draws made since. To resume, the round is worked through again with those
outcomes, so no draw is lost or made twice. Another release, or another processor's rounding, may
plan the round differently. From the first wave that differs, the moves are then drawn anew.
"""

import time
from dataclasses import replace
from typing import cast

import numpy as np

from gapless._base.archives import like
from gapless._base.arrays import Arrays, Ints
from gapless._base.errors import SettingError
from gapless._base.options import option
from gapless.certificates.certificate import USER, Width, declared, tested
from gapless.certificates.evidence import Evidence
from gapless.certificates.refutation import MARKOV
from gapless.certificates.tabular import sole_chooser
from gapless.learners.base import DEFAULT
from gapless.learners.generative.search import Search
from gapless.model.models import Sampled, Tabular
from gapless.model.problem import Problem
from gapless.runs.build import relied_on
from gapless.runs.request import STEP_CAP, Request
from gapless.runs.run import POINT, Progress, Run, curve_frame, shortfall
from gapless.runs.truth import GroundTruth
from gapless.simulation.draws import SimulatorDraws, TableDraws
from gapless.simulation.resources import Resources

_NAME = "generative"
_DRAWN = np.dtype([("choice", np.int32), ("next_state", np.int64), ("reward", np.float64)])
_UNMEASURED = "regret", "gap_sum", "switches", "rounds"
_NO_MEMORY = "`sample` remembers nothing of earlier draws."


def check_generative(problem: Problem, request: Request, resources: Resources) -> None:
    """Refuse a problem or an option that a generative run cannot take."""
    asked, model = option("generative", True), problem.model
    unused = {
        "algorithm": request.algorithm != DEFAULT,
        "preset": request.preset != "practical",
        "settings": bool(request.settings),
        "episodes": request.episodes is not None,
        "regret": request.regret != "auto",
        "opponent": request.opponent is not None,
        "agents": request.agents > 1,
        "log": resources.log is not None,
    }
    if extra := next((name for name, is_given in unused.items() if is_given), None):
        raise SettingError(
            f"{asked} chooses its own draws, and plays no episodes to learn from. Leave out "
            f"{option(extra)}. To set a cap, give {option('steps')}."
        )
    if request.until_width is None:
        raise SettingError(f"{asked} draws until a width is reached. Give {option('until_width')}.")
    lack = None
    if not (isinstance(model, Tabular) or (isinstance(model, Sampled) and model.can_be_set)):
        lack = "a table, or rules with `states` and `sample`, which can be set to any state"
    elif problem.hidden:
        raise SettingError(problem.unseen_part())
    elif sole_chooser(problem.nodes.space) is None:
        lack = "a problem in which only one player chooses"
    elif problem.horizon is None:
        lack = f"a horizon, as in {option('horizon', 100)}"
    elif problem.start is None:
        lack = "the chances of the start: a state, or a dict of states and their probabilities"
    if lack is not None:
        raise SettingError(
            f"{asked} needs {lack}. Without it, {problem.name} can still be learned."
        )
    problem.prior.ranges(USER)


class GenerativeRunner:
    """It is used as a `Runner` is."""

    def __init__(self, truth: GroundTruth, request: Request, resources: Resources) -> None:
        self.truth, self.request, self.problem = truth, request, truth.problem
        check_generative(problem := truth.problem, request, resources)
        self._target, self._cap = Width.of(request.until_width), request.steps or STEP_CAP
        prior = relied_on(problem, request.known_support)
        self._evidence = Evidence(prior, f"The simulator {problem.name}")
        goal = self._target, request.confidence, request.seed, self._cap
        self._search = Search(self._evidence, *goal)
        self._draws = (
            SimulatorDraws(problem, request.seed, resources, MARKOV in request.assume)
            if problem.table is None
            else TableDraws(problem.table, request.seed)
        )
        self._points, self._seconds, self._steps = np.zeros(0, POINT), 0.0, 0
        self._begin_round()

    def __enter__(self) -> "GenerativeRunner":
        return self

    def __exit__(self, *_: object) -> None:
        self._draws.close()

    @property
    def finished(self) -> bool:
        wants_more = self._wave is not None and self._filled < len(self._wave)
        return self._excess <= 1 or (wants_more and self._steps >= self._cap)

    def advance(self) -> None:
        """Draw for a moment, or plan the next draws."""
        began = time.perf_counter()
        if self._wave is None:
            self._send(None)
        elif len(lacking := self._wave[self._filled :]):
            drawn = self._draws.some_of(lacking[: self._cap - self._steps], self._steps)
            self._take(np.rec.fromarrays([lacking[: len(drawn[0])], *drawn], _DRAWN))
        else:
            self._send(np.concatenate([np.zeros(0, _DRAWN), *self._tape[self._wave_began :]]))
        self._seconds += time.perf_counter() - began
        if self.finished:
            self._draws.check()

    def progress(self) -> Progress:
        fraction = 1.0 if self.finished else max(self._steps / self._cap, self._excess**-2)
        return Progress(fraction, self._episodes, self._steps, self._certificate.width)

    def saved(self) -> Arrays:
        return {
            **self._before,
            **self._draws.saved(),
            "tape": np.concatenate([np.zeros(0, _DRAWN), *self._tape]),
            "curve.points": self._points,
            "seconds": np.array(self._seconds),
            "simulator": np.array(self.truth.simulator_digest),
        }

    def restore(self, saved: Arrays) -> None:
        self.truth.check_unchanged(saved)
        self._evidence.add_rows(saved["rows"])
        self._search.restore(saved)
        self._draws.restore(saved)
        self._points, self._steps = like(self._points, saved["curve.points"]), self._search.steps
        self._begin_round()
        tape = like(np.zeros(0, _DRAWN), saved["tape"])
        while len(tape):
            if self._wave is None or self._filled == len(self._wave):
                self.advance()
                continue
            lacking = self._wave[self._filled :][: len(tape)]
            part, tape = np.split(tape, [len(lacking)])
            if not np.array_equal(part["choice"], lacking):
                break
            self._take(part)
        self._seconds = float(saved["seconds"])

    def result(self) -> Run:
        certificate = self._certificate
        if isinstance(self._draws, SimulatorDraws):
            basis = tested if self._draws.is_replayed else declared
            certificate = replace(
                certificate, assumptions=(*certificate.assumptions, basis(_NO_MEMORY))
            )
        missed = self._target if self._excess > 1 else None
        value, exploitability = self.truth.judge(certificate.policy, None)
        return Run(
            problem=self.problem,
            request=self.request,
            algorithm=_NAME,
            seed=self.request.seed,
            episodes=self._episodes,
            audited=self._episodes,
            steps=self._steps,
            seconds=self._seconds,
            certificate=certificate,
            optimal_value=self.truth.optimal_value,
            policy=certificate.policy,
            policy_value=value,
            exploitability=exploitability,
            greedy_policy=certificate.policy,
            curve=curve_frame(
                self._points, [*_UNMEASURED, "reward", "estimate_lower", "estimate_upper"]
            ),
            notes=(*self.problem.notes, *shortfall(missed, certificate)),
            discarded=0,
            settings={},
            **dict.fromkeys((*_UNMEASURED, "recent_return", "estimate", "mixture")),
        )

    def _begin_round(self) -> None:
        search = self._search
        self._before = {name: array.copy() for name, array in search.saved().items()}
        self._before["rows"] = self._evidence.snapshot()["rows"]
        self._certificate, self._episodes = search.certificate(), search.episodes
        ends = self._certificate.lower, self._certificate.upper
        # No share of 0 is a width, but no draw could add to a value that is known.
        self._excess = 0.0 if search.is_exact else self._target.excess(*ends)
        self._round, self._tape = search.round(), list[np.ndarray]()
        self._wave: Ints | None = None  # the choices that the search has asked for
        self._wave_began = self._filled = 0  # its place in the tape, and its draws so far

    def _take(self, drawn: np.ndarray) -> None:
        self._tape.append(drawn)
        self._filled += len(drawn)
        self._steps += len(drawn)

    def _send(self, drawn: np.ndarray | None) -> None:
        try:
            outcomes = None if drawn is None else (drawn["next_state"], drawn["reward"])
            self._wave = self._round.send(cast(tuple[Ints, np.ndarray], outcomes))
            self._wave_began, self._filled = len(self._tape), 0
        except StopIteration:
            self._begin_round()
            point = np.zeros(1, POINT)
            point["episodes"] = point["played"] = self._episodes
            point["steps"] = self._steps
            point["certificate_lower"] = self._certificate.lower
            point["certificate_upper"] = self._certificate.upper
            self._points = np.concatenate([self._points, point])
