"""`CheckedLog`: a log whose states are listed, once it has been read, tested and counted."""

from dataclasses import dataclass, replace

import numpy as np

from gapless._base.arrays import Flags, Ints
from gapless._base.errors import ProblemError, warn
from gapless._base.options import option
from gapless._base.settings import checked_range
from gapless.certificates import certificate, refutation
from gapless.certificates.certificate import USER, declared
from gapless.certificates.evidence import Evidence, Moves
from gapless.certificates.refutation import basis
from gapless.certificates.replay import Returns, logged_returns
from gapless.logs.doubts import Standing
from gapless.logs.propensities import Propensities
from gapless.logs.reader import Log, read_log
from gapless.logs.reading import Reading
from gapless.model.models import Outline, Tabular
from gapless.model.prior import PriorKnowledge
from gapless.model.problem import Problem


@dataclass(frozen=True)
class CheckedLog:
    problem: Problem
    evidence: Evidence
    reading: Reading
    source: str  # what a message calls it
    moves: Moves
    time: Ints
    aside: Flags  # such a move counts only toward its own episode's start and return
    propensity: Propensities | None
    assumed: tuple[str, ...]  # in reading it
    standing: Standing

    @staticmethod
    def read(
        source: object,
        like: Problem,
        ranges: tuple[object, object],
        noisy_rewards: bool | None,
        known_support: bool,
        reading: Reading | None = None,
        deterministic: bool | None = None,
    ) -> "CheckedLog":
        """Read and check a log. `ranges` may replace the problem's reward and value ranges."""
        support, problem = like.support() if known_support else None, with_ranges(like, *ranges)
        if support is not None and ranges[0] is not None:
            support = support.paying(problem.prior.ranges(USER)[0])
        log = read_log(source, problem.prior, reading := reading or Reading())
        problem = problem if known_support else _covering(problem, log)
        prior = replace(problem.prior, support=support)
        if deterministic is not None:
            noisy = prior.noisy_rewards and (problem.table is not None or not deterministic)
            prior = replace(prior, deterministic=deterministic, noisy_rewards=noisy)
        if noisy_rewards is not None:
            prior = replace(prior, noisy_rewards=noisy_rewards)
        evidence = Evidence(prior, log.sheet.source)
        evidence.set_starts(log.moves, log.sheet.locate)
        evidence.add_log(log.moves, log.aside, log.sheet.locate)
        return CheckedLog(problem, evidence, reading, log.sheet.source, *log[1:])

    @property
    def prior(self) -> PriorKnowledge:
        return self.evidence.prior

    @property
    def episodes(self) -> int:
        return int(np.count_nonzero(self.moves.step == 0))

    @property
    def chance_of_a_move(self) -> float:
        """An episode that starts in a terminal state is worth 0, and leaves no row in a log."""
        start, terminal = self.prior.start, self.prior.finite_nodes(USER).space.terminal
        return 1.0 if start is None else 1 - float(start.probability[terminal[start.states]].sum())

    @property
    def may_start_otherwise(self) -> bool:
        """Whether several starts are declared, whose chances need not be those of the log."""
        start, terminal = self.prior.start, self.prior.finite_nodes(USER).space.terminal
        return start is not None and bool(np.count_nonzero(~terminal[start.states]) > 1)

    def returns(self) -> Returns:
        ended = self.prior.finite_nodes(USER).space.terminal[self.moves.next_state]
        return logged_returns(self.prior, self.moves.step, self.moves.reward, ended)

    def split(self, episodes: int) -> tuple[Evidence, "CheckedLog"]:
        """Split at the moment when so many episodes have begun: counts before, log after."""
        row = int(np.flatnonzero(self.moves.step == 0)[episodes])
        before, rest = self.time < self.time[row], slice(row, None)
        moves, aside = self.moves.take(rest), self.aside[rest]
        later = replace(
            self,
            evidence=self.evidence.part(moves, ~aside),
            moves=moves,
            time=self.time[rest],
            aside=aside,
            propensity=self.propensity and self.propensity.take(rest),
        )
        return self.evidence.part(self.moves.take(before), ~self.aside[before]), later

    def not_markov(self, alternative: str = "") -> ProblemError:
        """The refusal of a question that cannot be answered without the Markov property."""
        return ProblemError(
            f"{self.source}: {self.standing.not_markov}. {self.standing.remedy} {alternative}"
            f"To go on as if the state held all that matters, add {option('assume', 'markov')}."
        )

    def assumptions(self) -> tuple[str, ...]:
        """Those of every answer from this log."""
        markov = basis(self.reading.assume, refutation.MARKOV)(certificate.MARKOV)
        lines = [*certificate.assumptions(self.prior, markov), *about_any_log(self.reading)]
        if self.standing.not_markov is None:
            lines.append(declared("Whoever acted saw nothing that matters and is not in the log."))
        else:
            lines.remove(markov)
        if self.prior.start is None:
            lines.append(
                declared("No episode ends before its first move, which a log cannot show.")
            )
        return *lines, *self.assumed


def about_any_log(reading: Reading) -> list[str]:
    whole = "No episode or move was left out because of how it went."
    return [
        basis(reading.assume, refutation.INDEPENDENT)("No episode is a copy of another."),
        basis(reading.assume, refutation.COMPLETE)(whole)
        if refutation.COMPLETE in reading.assume
        else declared(whole),
    ]


def with_ranges(problem: Problem, rewards: object, values: object) -> Problem:
    given = checked_range("reward_range", rewards), checked_range("value_range", values)
    if rewards is None:
        return problem if values is None else replace(problem, value_range=given[1])
    if isinstance(known := problem.model, Tabular):
        model = Outline(known.space, known.start)
        problem = replace(problem, model=model, noisy_rewards=True, deterministic=False)
    return replace(problem, reward_range=given[0], value_range=given[1])


def _covering(problem: Problem, log: Log) -> Problem:
    """`problem`, without its table if the log shows a move that the table does not have.

    That cannot happen where the table is right, so the confidence is not affected.
    """
    if not isinstance(problem.model, Tabular):
        return problem
    unlisted = (problem.model.support.find(log.moves.choice, log.moves.next_state) < 0) & ~log.aside
    if not unlisted.any():
        return problem
    warn(
        f"{log.sheet.locate(int(unlisted.argmax()))}: this move is not in the table of "
        f"{problem.name}. So only its range of rewards is used: any move may lead anywhere."
    )
    return with_ranges(problem, problem.prior.reward_range, problem.value_range)
