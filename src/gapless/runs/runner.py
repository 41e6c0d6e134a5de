"""Running one learner with one seed, from its `Request` to its `Run`.

A `Runner` plays in stretches of about 50 ms. Between two stretches it takes the measurements that
are due, and its whole state can be saved. A `Job` adds the checkpoint file.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from gapless._base.arrays import Arrays
from gapless._base.errors import GaplessError, ProblemError
from gapless._base.storage import read_bytes, write_bytes
from gapless.certificates.certificate import Certificate
from gapless.certificates.tabular import (
    LOWER,
    UPPER,
    cautious_ends,
    certificate_of,
    well_tried_policy,
)
from gapless.learners.base import Learner
from gapless.model.space import MAX
from gapless.runs.build import make_loop
from gapless.runs.checkpoints import (
    CHECKPOINT,
    SETTING_USED,
    Origin,
    as_saved,
    check_same,
    identity,
)
from gapless.runs.discovery import CapReached
from gapless.runs.generative import GenerativeRunner
from gapless.runs.loops import RECENT_EPISODES
from gapless.runs.plan import plan_run
from gapless.runs.refuted import tested_certificate
from gapless.runs.request import Request
from gapless.runs.run import Curve, Estimate, Progress, Run, shortfall
from gapless.runs.truth import GroundTruth
from gapless.simulation.resources import Resources

_STRETCH_SECONDS = 0.05
_EMPTY_EPISODES = 100_000
_LONGEST_STRETCH = 2**18  # steps; it bounds what a learner must reserve room for
_LEAST_WORK_PER_SAVE = 10  # so that saving a large learner takes at most a tenth of the time
_BEGUN_EARLIER = (
    "An earlier release of gapless began this run. It went on under this release's rules, so its "
    "figures differ from those of a run made by either release alone."
)


class Runner:
    """Use it in a `with` block: `restore` if resuming, `advance` until `finished`, `result`."""

    def __init__(self, truth: GroundTruth, request: Request, resources: Resources) -> None:
        self.truth, self.request, self.problem = truth, request, truth.problem
        self._plan = plan_run(truth, request, resources)
        self.loop = make_loop(self._plan, truth, request, resources)
        try:
            self._certifier = self._plan.certifier(self.loop)
        except GaplessError:
            self.loop.close()
            raise
        self._stopping = self.loop.stopping
        self._curve = Curve(self._stopping, self._certifier.steers)
        self._total, self._origin = self.loop.totals[0], Origin.THIS_RELEASE
        self._seconds, self._stretch, self._warm = 0.0, 1, False
        self._width = self._excess = math.nan  # of the latest certificate, and over the target
        self._final: Certificate | None = None
        self._settings_used = Arrays()
        self.finished = False

    def __enter__(self) -> "Runner":
        return self

    def __exit__(self, *_: object) -> None:
        self.loop.close()

    @property
    def _learner(self) -> Learner:
        return self.loop.learner

    def advance(self) -> None:
        """Play for a moment, and measure if a point of the curve was reached."""
        if not self._warm:
            self.loop.warm_up()
            self._warm = True
        total, point = self._total, self._curve.next_mark()
        mark = min(point, self._certifier.due)
        episodes, steps = self._stopping.episodes, self._stopping.steps
        episodes, steps = (mark, steps) if self._curve.axis == "episodes" else (episodes, mark)
        stretch_end = int(total["steps"]) + self._stretch
        # An episode can end before its first move, so a stretch is bounded in episodes too.
        last_episode = int(total["episodes"]) + self._stretch
        began = time.perf_counter()
        self.loop.play(min(episodes, last_episode), min(steps, stretch_end))
        took = time.perf_counter() - began
        self._seconds += took
        if took > 2 * _STRETCH_SECONDS:
            self._stretch = max(1, self._stretch // 2)
        elif took < _STRETCH_SECONDS and (
            total["steps"] >= stretch_end or total["episodes"] >= last_episode
        ):
            self._stretch = min(_LONGEST_STRETCH, 2 * self._stretch)
        if (
            self._curve.axis == "steps"
            and total["steps"] == 0
            and total["played"] > _EMPTY_EPISODES
        ):
            raise ProblemError(
                f"Episodes of {self.problem.name} end before their first move, so there "
                "are no steps to learn from. Choose a start that is not terminal."
            )
        if total[self._curve.axis] >= mark:
            self.loop.end_batch()
        asked = total[self._curve.axis] >= mark and self._certifier.steer()
        self.finished = self._at_limit
        if self.finished or asked or total[self._curve.axis] >= point:
            self._measure(self.finished or asked)

    @property
    def _at_limit(self) -> bool:
        total, end = self._total, self._stopping
        return bool(total["episodes"] >= end.episodes or total["steps"] >= end.steps)

    def progress(self) -> Progress:
        episodes, steps = int(self._total["episodes"]), int(self._total["steps"])
        fraction = max(episodes / self._stopping.episodes, steps / self._stopping.steps)
        width = None if math.isnan(self._width) else self._width
        if self._excess > 0:
            fraction = max(fraction, self._excess**-2)
        return Progress(1.0 if self.finished else min(1.0, fraction), episodes, steps, width)

    def saved(self) -> Arrays | None:
        """All that is needed to go on from here, or None if the learner cannot be saved."""
        learned = self._learner.saved()
        if learned is None:
            return None
        own = np.array([self._seconds, self._width, self.finished])
        return {
            **learned,
            **self.loop.saved(),
            **self._curve.saved(),
            **self._certifier.saved(),
            **self._settings_used,
            "runner": own,
            "origin": np.array(self._origin),
            "simulator": np.array(self.truth.simulator_digest),
        }

    def restore(self, saved: Arrays) -> None:
        self.truth.check_unchanged(saved)
        self.loop.restore(saved)  # first, as it may build the learner anew
        self._learner.restore(saved)
        self._curve.restore(saved)
        if "certifier" in saved:
            self._certifier.restore(saved)
        self._origin = Origin(saved["origin"].item())
        self._settings_used = {key: saved[key] for key in saved if key.startswith(SETTING_USED)}
        self._seconds, self._width, finished = saved["runner"].tolist()
        self.finished = bool(finished)

    def result(self) -> Run:
        if self._origin == Origin.FINISHED_EARLIER:
            self._use_earlier_sets()
        certificate, estimate = self._final or self._certifier.certificate(), self._estimate()
        if self._origin == Origin.FINISHED_EARLIER:
            certificate = self._as_stored(certificate)
            estimate = self._stored_estimate() or estimate
        certificate, refusal = tested_certificate(certificate, self.loop, self._certifier)
        learner, measures, total = self._learner, self.loop.instruments, self._total
        greedy = self.loop.shown(learner.own_policy())
        if certificate is not None:
            certificate = replace(certificate, policy=self.loop.shown(certificate.policy))
        policy = self._uncertified(greedy) if certificate is None else certificate.policy
        value, exploitability = self._judged(policy)
        own = (value, exploitability) if policy is greedy else self._judged(greedy)
        episodic = self.problem.horizon is not None
        measured = {
            "regret": measures.exact,
            "gap_sum": measures.gaps,
            "switches": learner.compiled and not learner.plans_in_batches,
            "rounds": episodic,
        }
        blank = [name for name, known in measured.items() if not known]
        blank += ["certificate_lower", "certificate_upper"] * (refusal is not None)
        recent = total["recent_returns"][: min(RECENT_EPISODES, total["played"])]
        return Run(
            problem=self.problem,
            request=self.request,
            algorithm=learner.name,
            seed=self.request.seed,
            episodes=int(total["episodes"]),
            steps=int(total["steps"]),
            seconds=self._seconds,
            discarded=int(total["played"] - total["episodes"]),
            recent_return=float(recent.mean()) if episodic else None,
            estimate=estimate,
            certificate=certificate,
            optimal_value=self.truth.optimal_value,
            policy_value=value,
            exploitability=exploitability,
            greedy_value=own[0],
            greedy_exploitability=own[1],
            policy=self._own_part(policy),
            greedy_policy=greedy,
            mixture=learner.mixture(),
            curve=self._curve.to_frame(blank),
            settings={
                name: self._settings_used[key].item()
                if (key := SETTING_USED + name) in self._settings_used
                else value
                for name, value in learner.settings.items()
            },
            audited=int(total["audited"]),
            notes=(
                *self.problem.notes,
                *learner.notes,
                *self._plan.notes,
                *[_BEGUN_EARLIER] * (self._origin == Origin.BEGUN_EARLIER),
                *([refusal] if refusal else shortfall(self._stopping.width, certificate)),
            ),
            **{name: total[name].item() if known else None for name, known in measured.items()},
        )

    def _use_earlier_sets(self) -> None:
        """Earlier releases took moves as deterministic only where states were discovered."""
        evidence = self.loop.evidence()
        declared = evidence.prior.deterministic and self._plan.discovers
        evidence.prior = replace(evidence.prior, earlier_sets=True, deterministic=declared)

    def _as_stored(self, today: Certificate | None) -> Certificate | None:
        """The certificate that an earlier release gave this run. Its curve has the two ends."""
        lower, upper = self._curve.last_bracket[2:]
        if today is None or math.isnan(lower):
            return None
        if (today.lower, today.upper) == (lower, upper):
            return today
        # Its ends differ only if it spent all of δ on the uniform sets, whose policy this is.
        own = self._learner.policy() if self._learner.generalises else None
        evidence, delta = self.loop.evidence(), 1 - today.confidence
        ends = cautious_ends(evidence, (LOWER, UPPER), delta, own)
        policy = certificate_of(evidence.prior, today.confidence, *ends).policy
        return replace(today, lower=lower, upper=upper, policy=policy)

    def _stored_estimate(self) -> Estimate | None:
        ends = [None if math.isnan(end) else end for end in self._curve.last_bracket[:2]]
        return None if ends == [None, None] else Estimate(*ends)

    def _own_part(self, policy: Any) -> Any:
        return (
            policy if self.loop.opponent is None or self._learner.takes_turns else policy.only(MAX)
        )

    def _judged(self, policy: Any) -> tuple[float | None, float | None]:
        opponent = self.loop.opponent if self.loop.instruments.gaps else None
        return self.truth.judge(self._own_part(policy), opponent)

    def _uncertified(self, greedy: Any) -> Any:
        """The policy to return. Where the state is hidden, the greedy one may explore for ever."""
        prior = self.loop.prior
        counted = prior.nodes is not None and prior.reward_range is not None
        if not (self.problem.hidden and counted) or self._learner.generalises:
            return greedy
        return self.loop.shown(well_tried_policy(self.loop.evidence()))

    def _measure(self, certifies: bool) -> None:
        cost, target = self._certifier.cost, self._stopping.width
        if not (certifies or self._curve.wants_bracket(self._total, cost)):
            return self._curve.add(self._total)
        certificate = self._certifier.certificate()
        skips = self._certifier.steers and target is not None and not self.finished
        estimate = (None if skips else self._estimate()) or (None, None)
        proved = (None, None) if certificate is None else (certificate.lower, certificate.upper)
        bracket = tuple(math.nan if end is None else end for end in (*estimate, *proved))
        self._curve.add(self._total, bracket, cost)
        self._width = bracket[3] - bracket[2]
        self._excess = math.nan if target is None else target.excess(*bracket[2:])
        self.finished |= self._excess <= 1
        self._final = certificate if self.finished else None

    def _estimate(self) -> Estimate | None:
        starts = self.loop.starts()
        brackets = [self._learner.value_bracket(seen) for seen, _ in starts]
        if not brackets or brackets[0] == (None, None):
            return None
        weights = [weight for _, weight in starts]
        ends: list[Any] = [
            None if values[0] is None else float(np.average(values, weights=weights))
            for values in zip(*brackets, strict=True)
        ]
        if any(end is not None and math.isnan(end) for end in ends):
            raise ProblemError(
                f"The values of {self._learner.name} became NaN after {self._total['steps']:,} "
                "steps. Use less extreme settings, or rescale the features."
            )
        return Estimate(*ends)


@dataclass(frozen=True)
class Job:
    """One seed of a request, with the file that its checkpoints go to."""

    truth: GroundTruth
    request: Request
    checkpoint: Path | None = None  # resumed from if it exists, and kept when the run ends

    def identity(self) -> dict[str, Any]:
        return identity(self.truth.problem, self.request.described())

    def check(self, resources: Resources) -> Learner | None:
        """Raise now whatever error building the run would raise. Returns its learner, if any."""
        with self.runner(resources, None) as runner:
            return runner.loop.learner if isinstance(runner, Runner) else None

    def stored(self) -> bytes | None:
        exists = self.checkpoint is not None and self.checkpoint.exists()
        return read_bytes(self.checkpoint) if self.checkpoint and exists else None

    def store(self, state: bytes | None) -> None:
        if self.checkpoint is not None and state is not None:
            write_bytes(self.checkpoint, state)

    def state(self, runner: Runner | GenerativeRunner) -> bytes | None:
        arrays = runner.saved()
        return None if arrays is None else CHECKPOINT.encode(self.identity(), arrays)

    @contextmanager
    def runner(
        self, resources: Resources, state: bytes | None
    ) -> Iterator[Runner | GenerativeRunner]:
        path, arrays = self.checkpoint or Path("A run's state"), Arrays()
        if state is not None:
            with CHECKPOINT.opened(path, state) as (header, arrays):
                check_same(header, self.identity(), path)
        with self.truth.lock:
            kind = GenerativeRunner if self.request.generative else Runner
            built = kind(self.truth, as_saved(self.request, arrays), resources)
        with built as runner:
            if state is not None:
                with CHECKPOINT.damage(path):
                    runner.restore(arrays)
            yield runner

    def run(
        self, resources: Resources, stopping: Callable[[], bool], report: Callable[[Progress], None]
    ) -> Run | None:
        """Play to the end, or until `stopping`, in which case there is no result."""
        with self.runner(resources, self.stored()) as runner:
            due = time.monotonic() + resources.checkpoint_seconds
            while not runner.finished:
                self._advance(runner)
                report(runner.progress())
                stop, now = stopping(), time.monotonic()
                if self.checkpoint is not None and (stop or runner.finished or now >= due):
                    self.store(self.state(runner))
                    took = time.monotonic() - now
                    due = now + max(resources.checkpoint_seconds, _LEAST_WORK_PER_SAVE * took)
                if stop and not runner.finished:
                    return None
            return runner.result()

    def _advance(self, runner: Runner | GenerativeRunner) -> None:
        try:
            runner.advance()
        except CapReached as reached:
            if self.checkpoint is None:
                raise
            self.store(self.state(runner))
            raise CapReached(
                f"{reached} The run is saved in {self.checkpoint}, and can be resumed with a "
                "larger max_states."
            ) from None
