"""The results of `solve` as labelled lines of text, as JSON, and as an HTML report."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gapless._base.errors import SettingError
from gapless._base.options import option
from gapless.model.policy import Policy
from gapless.model.problem import Problem
from gapless.planning.solution import Solution
from gapless.reporting.facts import Fact, describe_problem
from gapless.reporting.numbers import number
from gapless.simulation.resources import Resources

if TYPE_CHECKING:
    from gapless.reporting.policy.report import Difference
    from gapless.reporting.policy.shown import Shown

_ROUNDING = 1e-8  # relative; gaps that only this could hide are not worth a mention


@dataclass(frozen=True)
class Comparison:
    """The optimal policy beside a baseline."""

    name: str
    value: float  # the baseline's
    gain: float
    shown: "Shown | None"  # None for a mixture, which has no one action for a state
    differences: "list[Difference]"

    def facts(self) -> list[Fact]:
        worth = f"{self.name}, worth {number(self.value, 10)}"
        return [("Baseline", worth), ("Difference", number(self.gain, 10))]

    def table(self) -> Sequence[Sequence[str]]:
        from gapless.reporting.policy.report import differences_grid

        return differences_grid(self.shown, self.differences).rows if self.shown else []


def compare(problem: Problem, solution: Solution, baseline: str, top: int) -> Comparison:
    from gapless.evaluation.exact import evaluate_exactly
    from gapless.evaluation.seats import Seating
    from gapless.planning.evaluation import evaluate_policy
    from gapless.policies.given import policy_title, resolve_policy
    from gapless.policies.tabulation import tabulate
    from gapless.reporting.policy.places import places_of
    from gapless.reporting.policy.report import differences
    from gapless.reporting.policy.shown import by_model

    if not problem.has_finite_model:
        raise SettingError(
            f"The states of {problem.name} cannot be listed, so a baseline has no exact value. "
            f"Use `evaluate` with {option('baseline')}, which plays both."
        )
    given = resolve_policy(problem, baseline)
    if callable(given) and not isinstance(given, Policy):
        given = tabulate(problem.with_steps(), given, "The baseline", Resources.timeout)
    if isinstance(given, Policy):
        posed = problem if given.nodes.horizon is None else problem.with_steps()
        value = evaluate_policy(posed, given, policy_title(baseline, "The baseline")).value
        shown = by_model(problem, solution.policy, given)
        places = places_of(shown.problem, shown.nodes.space, shown.table)
        found = differences(shown, top, places)[0]
    else:
        value = evaluate_exactly(problem, given, None, Seating(), Resources.timeout).value
        shown, found = None, []
    # The average's gaps are of the bias, which is known less well than the value.
    margin = 4 * solution.error if problem.average else solution.gap_tolerance
    tied = value == solution.value or abs(solution.value - value) <= margin
    return Comparison(baseline, value, 0.0 if tied else solution.value - value, shown, found)


def facts(problem: Problem, solution: Solution, compared: Comparison | None) -> list[Fact]:
    infinite = math.isinf(solution.value)
    error = f"± {solution.error:.1e}"
    return [
        ("Problem", f"{problem.name} ({problem.describe()})"),
        ("Start", _start(problem)),
        (
            "Optimal value",
            f"{number(solution.value, 10)} ({'play need not end' if infinite else error})",
        ),
        ("Minimum gap", None if infinite else _least_gap(solution)),
        *([] if compared is None else compared.facts()),
    ]


def summary(problem: Problem, solution: Solution, compared: Comparison | None) -> dict[str, object]:
    names = "value", "error", "states", "min_gap", "gap_tolerance"
    found = {name: getattr(solution, name) for name in names}
    # JSON has no infinity, so there the value is null and this gives its sign.
    found["infinite"] = int(math.copysign(1, solution.value)) * math.isinf(solution.value)
    if compared is not None:
        found["baseline_value"], found["gain"] = compared.value, compared.gain
        found["differences"] = [one._asdict() for one in compared.differences]
    return {**found, "problem": describe_problem(problem)}


def save_report(
    folder: Path, problem: Problem, solution: Solution, compared: Comparison | None
) -> None:
    from gapless.reporting.page import Facts, Section, bullets, save_page
    from gapless.reporting.policy.report import sections, sections_for

    if compared is not None and compared.shown is not None:
        policy = sections(compared.shown)
    else:
        policy = sections_for(problem, solution.policy, compared and compared.name)
    first = Section("", [Facts(facts(problem, solution, compared))])
    notes = Section("Notes", bullets(problem.notes))
    save_page(folder, f"The optimal policy of {problem.name}", [first, *policy, notes])


def _least_gap(solution: Solution) -> str:
    if solution.min_gap is not None:
        return "infinite" if math.isinf(solution.min_gap) else number(solution.min_gap)
    if solution.gap_tolerance > _ROUNDING * max(1.0, abs(solution.value)):
        return f"none above {solution.gap_tolerance:.1e}"
    return "none: no move is a mistake"


def _start(problem: Problem) -> str | None:
    if problem.start is None or problem.space is None:
        return None
    states = problem.start.states
    one = str(problem.space.state_name(states[0]))
    return one if len(states) == 1 else f"one of {len(states):,} states, at random"
