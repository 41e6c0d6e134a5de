"""Chooses how a log is certified: by counts where its states are listed, or else by weighting.

The states, ranges and start are declared before the log is read, as taking them from the log would
void the confidence.
"""

from typing import Any, NamedTuple

from gapless._base.errors import SettingError
from gapless._base.options import option
from gapless.evaluation.any_context import ContextQuestion, certify_in_context, open_problem
from gapless.evaluation.asking import titles_of
from gapless.evaluation.by_weighting import Asked
from gapless.evaluation.checked_log import CheckedLog, with_ranges
from gapless.evaluation.from_log import LogCertificate, certify_optimum, certify_policy
from gapless.evaluation.result import Evaluation
from gapless.logs.reading import Reading
from gapless.logs.rows import open_log
from gapless.model.problem import Problem
from gapless.problems.loading import load
from gapless.problems.outline import declared_names, outline
from gapless.sheets.sheet import Sheet


class Facts(NamedTuple):
    """What the user vouches for, beyond the states and actions."""

    ranges: tuple[object, object]  # of rewards and of values
    noisy_rewards: bool | None
    known_support: bool
    least_propensity: float | None
    deterministic: bool | None


class Declared(NamedTuple):
    """The problem, as the arguments of `certify` give it."""

    like: Any
    states: Any
    actions: Any
    terminal: Any
    start: Any
    min_states: Any
    horizon: int | None
    discount: float | None

    @property
    def lists_states(self) -> bool:
        return self.like is not None or self.states is not None

    def problem(self, reward_range: object) -> Problem:
        """With no list of states it has just one, as a bandit with no context does."""
        like, states, actions, terminal, start, min_states, horizon, discount = self
        if like is None:
            _require(actions, reward_range, discount if horizon is None else horizon)
            if states is None and horizon != 1:
                self.check_needs_no_states()
            like = outline(1 if states is None else states, actions, terminal, start, min_states)
            start = None
        elif any(given is not None for given in (states, actions, terminal, min_states)):
            raise SettingError(
                f"Give {option('like')}, or {option('states')} and {option('actions')}, not both."
            )
        return load(like, horizon, discount=discount, start=start).for_learning()

    def check_needs_no_states(self) -> None:
        for name in ("terminal", "start", "min_states"):
            if getattr(self, name) is not None:
                raise SettingError(
                    f"{option(name)} names states, so list them with {option('states')}."
                )


def _require(actions: object, reward_range: object, objective: object) -> None:
    needed = {
        option("actions"): actions,
        option("reward_range"): reward_range,
        f"{option('horizon')} or {option('discount')}": objective,
    }
    if missing := [flag for flag, value in needed.items() if value is None]:
        raise SettingError(
            "A log cannot show what it never visited, so a certificate must be told what is "
            f"possible. Give {option('like', 'PROBLEM')}, or add {', '.join(missing)}. If the "
            f"states can be listed, add {option('states')} too."
        )


def certify_log(
    source: object, known: Problem, given: Declared, facts: Facts, reading: Reading, asked: Asked
) -> LogCertificate | Evaluation:
    titles = titles_of(asked.policy) + titles_of(asked.baseline)
    by_weights = bool(titles) or facts.least_propensity is not None
    if given.lists_states and by_weights:
        what = "A policy in a column" if titles else option("least_propensity")
        raise SettingError(
            f"{what} is for a log whose states are not listed. Leave out {option('states')} and "
            f"{option('like')}, and give {option('actions')} and {option('reward_range')}."
        )
    if not given.lists_states:
        source = sheet = open_log(source, reading, given.horizon, False, titles)
        if by_weights or given.horizon != 1 or _has_context(sheet):
            given.check_needs_no_states()
            if facts.deterministic:
                raise SettingError(
                    f"{option('deterministic', True)} speaks of the states, so list them with "
                    f"{option('states')}, or leave it out."
                )
            problem = with_ranges(open_problem(given.horizon, given.discount), *facts.ranges)
            actions = declared_names("actions", given.actions)
            question = ContextQuestion(problem, actions, facts.least_propensity, *asked)
            return certify_in_context(sheet, reading, question)
    log = CheckedLog.read(source, known, *facts[:3], reading, facts.deterministic)
    if asked.policy is None and asked.baseline is None:
        return certify_optimum(log, asked.confidence, asked.seed)
    return certify_policy(log, asked)


def _has_context(sheet: Sheet) -> bool:
    """A bandit's log may have a state column that holds only 0."""
    return "state" in sheet and not (
        sheet.typed("state").n_unique() == 1 and sheet.quote("state", 0) == "'0'"
    )
