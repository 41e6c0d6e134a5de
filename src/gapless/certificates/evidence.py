"""Counts the moves behind a certificate, and checks each one against what was declared.

Runs, agents and logs all give their moves to an `Evidence`. It raises an error at a reward, a
return or a transition that the problem rules out.
"""

import math
from collections import Counter
from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from gapless._base.archives import like
from gapless._base.arrays import Arrays, Flags, Floats, Ints, Range, Records
from gapless._base.compiled import entry, kernel
from gapless._base.errors import ProblemError, warn
from gapless._base.options import option, problem_option
from gapless.certificates.certificate import USER
from gapless.certificates.counts import (
    MEANS_ONLY,
    OUTCOME,
    Counts,
    RewardGrid,
    cell_of,
    merged_rows,
    outcome_rows,
    row_keys,
)
from gapless.certificates.trail import Trail
from gapless.model.nodes import Nodes
from gapless.model.prior import PriorKnowledge
from gapless.model.space import Space

SINGLE_PRECISION = 2e-7  # how far, relatively, a reward may stray on its way through float32
_TIMEOUTS_TO_BE_SURE = 40  # each is less likely than not, if it is a real ending
_SOUND, _REWARD, _RETURN, _TIMEOUT = range(4)
_ANYTHING = -math.inf, math.inf


class Moves(NamedTuple):
    """The moves of consecutive episodes. Each episode begins at step 0, and may be cut short."""

    step: Ints
    state: Ints
    choice: Ints
    reward: Floats
    next_state: Ints

    def take(self, rows: Flags | slice) -> "Moves":
        return Moves._make(column[rows] for column in self)


class _Checks(NamedTuple):
    rewards: Range  # with room for rounding
    bottom: Floats  # [layers], empty where no range is declared
    top: Floats
    discount: float
    stride: int
    still_to_come: Floats  # [2], what the rest of this episode may add to its return
    goes_on: Ints  # int64 [choices]: how much more often each goes on than it ends
    timeouts: Floats  # [1], endings at the horizon; -inf once play has passed it unended

    @staticmethod
    def of(prior: PriorKnowledge) -> "_Checks":
        bottom, top = prior.value_range or (np.zeros(0), np.zeros(0))
        return _Checks(
            _with_slack(prior.reward_range or _ANYTHING),
            bottom,
            top,
            prior.discount,
            prior.objective.stride,
            np.array(_ANYTHING),
            np.zeros(0 if prior.nodes is None else prior.nodes.space.choices, np.int64),
            np.zeros(1),
        )


class Evidence:
    """How often each move has had each outcome. Error messages call the data `source`."""

    def __init__(self, prior: PriorKnowledge, source: str, assumed: Range | None = None) -> None:
        """`assumed` is a learner's guess at the reward range, where none is declared."""
        self.prior, self._source = prior, source
        self._assumed = None if prior.reward_range else assumed
        self._checks = _Checks.of(prior)
        # Plain Python reads lists several times as fast as arrays.
        self._live_checks = _Checks._make(
            part.tolist() if isinstance(part, np.ndarray) else part for part in self._checks
        )
        self._grid = RewardGrid.of(prior)
        self._live: dict[tuple[int, int, int], list[float]] = {}  # the rest of an OUTCOME
        self._bulk = np.zeros(0, OUTCOME)
        self._starts: Counter[int] = Counter()
        self._varied = False
        self._led_to: dict[int, int] = {}  # where each choice is declared to have one next state
        self.trail = Trail()  # of the moves that are added one by one

    def begin(self, node: int | None) -> None:
        """Note that an episode starts. Pass None if its start is not to be counted."""
        self._live_checks.still_to_come[:] = _ANYTHING
        self.trail.begin()
        if node is not None:
            self._starts[int(self._nodes.state[node])] += 1

    def add(self, step: int, node: int, rank: int, reward: float, next_node: int) -> float:
        """Check a move and count it. Returns its reward, clipped to the reward range."""
        nodes = self._nodes
        choice, after = int(nodes.layout.first_choice[node]) + rank, int(nodes.state[next_node])
        reward = self.check(step, reward, bool(nodes.space.terminal[after]), choice)
        self.trail.add(choice, after, reward)
        key = choice, after, cell_of(self._grid, reward)
        seen = self._live.get(key)
        if seen is None or not seen[2] <= reward <= seen[3]:
            self._check_support(choice, after, reward, lambda _: self._source)
            if self.prior.deterministic and self._led_to.setdefault(choice, after) != after:
                raise self._second_outcome(choice, after)
            seen = self._live.setdefault(key, [0, reward, reward, reward])
            seen[2:] = min(seen[2], reward), max(seen[3], reward)
        self._varied |= abs(reward - seen[1]) > self._reward_slack
        seen[0] += 1
        seen[1] += (reward - seen[1]) / seen[0]
        return reward

    def check(self, step: int, reward: float, ended: bool, choice: int = 0) -> float:
        """Check a move without counting it, as for states that cannot be listed."""
        if fault := _fault(self._live_checks, step, choice, reward, ended):
            raise self._refusal(fault, self._source, reward)
        if self._assumed and not _within(reward, _with_slack(self._assumed)):
            warn(
                f"{self._source} gave the reward {reward:.9g}, outside the assumed range "
                f"{_span(self._assumed)}. Declare reward_range to learn better."
            )
            self._assumed = None
        low, high = self.prior.reward_range or _ANYTHING
        return min(high, max(low, reward))

    def add_log(self, moves: Moves, aside: Flags, locate: Callable[[int], str]) -> None:
        """Check a log's moves, and count those not set `aside`. `locate` names a row's line."""
        ended = self._nodes.space.terminal[moves.next_state]
        # Moves that make no episodes have no returns to check.
        checks = self._checks._replace(top=np.zeros(0)) if moves.step[0] else self._checks
        checks = checks._replace(goes_on=np.zeros(0, np.int64))  # a log's reader finds time limits
        row, fault = _first_fault(checks, moves.step, moves.choice, moves.reward, ended)
        if fault == _RETURN:
            raise self._return_refusal(moves, row, locate)
        if fault:
            raise self._refusal(fault, f"{locate(row)}: the move", moves.reward[row])
        if aside.any():
            moves = moves.take(~aside)

        def line(row: int) -> str:
            return locate(int(np.flatnonzero(~aside)[row]))

        if self.prior.deterministic:
            self._check_one_next_state(moves, line)
        if not self.prior.noisy_rewards:
            self._check_fixed_rewards(moves, line)
        self._check_support(
            moves.choice, moves.next_state, moves.reward, lambda row: f"{line(row)}: the log"
        )
        self._count(moves)

    def checked_draws(self, choice: Ints, next_state: Ints, reward: Floats) -> Floats:
        """Check moves that make no episode. Returns their rewards, clipped to the reward range."""
        for extreme in (reward.min(), reward.max()) if len(reward) else ():
            if not _within(extreme, self._checks.rewards):
                raise self._refusal(_REWARD, self._source, extreme)
        self._check_support(choice, next_state, reward, lambda _: self._source)
        return reward.clip(*self.prior.ranges(USER)[0])

    def check_returns(self, step: int, returns: Floats) -> None:
        """Check what some episodes earned from this step on."""
        bottom, top = self._checks.bottom[step], self._checks.top[step]
        slack = SINGLE_PRECISION * (top - bottom) * (len(self._checks.top) - step)
        if returns.min() < bottom - slack or returns.max() > top + slack:
            raise self._refusal(_RETURN, self._source, math.nan)

    def add_rows(self, rows: Records) -> None:
        """Count rows of the type OUTCOME, made of `checked_draws`."""
        self._bulk = merged_rows(np.concatenate([self._bulk, rows]), self._states, self._grid)
        if self.prior.deterministic and (
            clash := _first_clash(self._bulk["choice"], self._bulk["next_state"], 0)
        ):
            (choice, after), (_, earlier) = (self._bulk[row].item()[:2] for row in clash)
            self._led_to[choice] = earlier
            raise self._second_outcome(choice, after)
        self._varied |= bool(np.any(self._bulk["most"] - self._bulk["least"] > self._reward_slack))

    def set_starts(self, moves: Moves, locate: Callable[[int], str] = str) -> None:
        """Check and count the first states of the episodes in `moves`."""
        start = self.prior.start
        if start is not None and np.any(
            barred := (moves.step == 0) & ~np.isin(moves.state, start.states)
        ):
            row, name = int(barred.argmax()), self._nodes.space.state_name
            raise ProblemError(
                f"{locate(row)}: the state is {name(moves.state[row])!r}. An episode cannot start "
                f"there, as it can in {name(start.states[0])!r}. Correct the row, or declare the "
                f"start that the log has. If its episodes are chunks of one run, add "
                f"{option('one_run', True)}."
            )
        self._starts = _counter(np.bincount(moves.state[moves.step == 0]))

    def part(self, moves: Moves, counted: Flags) -> "Evidence":
        """The evidence of some checked `moves`: all their starts, and the `counted` outcomes."""
        part = Evidence(self.prior, self._source)
        part._count(moves.take(counted))
        part.set_starts(moves)
        return part

    def since(self, earlier: Arrays) -> "Evidence":
        """The evidence of the moves that were added after the `snapshot` called `earlier`."""
        fresh, rows, before = Evidence(self.prior, self._source), self._rows(), earlier["rows"]
        keys, earlier_keys = (row_keys(each, self._states, self._grid) for each in (rows, before))
        at = keys.searchsorted(earlier_keys)
        paid = rows["times"] * rows["reward"]
        paid[at] -= before["times"] * before["reward"]
        rows["times"][at] -= before["times"]
        # The least and the most of all rewards hold the fresh ones too.
        rows["reward"] = (paid / rows["times"].clip(min=1)).clip(rows["least"], rows["most"])
        fresh._bulk = rows
        fresh._starts = _counter(self.starts() - earlier["starts"])
        return fresh

    def repeated(self, times: int) -> "Evidence":
        """Multiply every count by `times`, to forecast what more data would prove."""
        more = Evidence(self.prior, self._source)
        more._bulk, more._starts = self._rows(), _counter(times * self.starts())
        more._bulk["times"] *= times
        return more

    def snapshot(self) -> Arrays:
        return {"rows": self._rows(), "starts": self.starts()}

    def _count(self, moves: Moves) -> None:
        reward, once = moves.reward.clip(*self.prior.ranges(USER)[0]), np.ones_like(moves.step)
        rows = outcome_rows(moves.choice, moves.next_state, once, reward)
        self._bulk = merged_rows(rows, self._states, self._grid)

    def set_outcomes(self, choice: Ints, next_state: Ints, times: Ints, reward: Floats) -> None:
        """Set the counts of moves that were drawn from the problem's table, and need no check."""
        self._bulk = outcome_rows(choice, next_state, times, reward)

    def counts(self, grid: RewardGrid = MEANS_ONLY) -> Counts:
        if self._varied and not self.prior.noisy_rewards:
            raise ProblemError(
                f"{self._source} gave two different rewards for one state, action and next state, "
                "though its rewards were taken as fixed. "
                f"Give {problem_option('fixed_rewards', False)}."
            )
        return Counts.gather(self._nodes.space, self._all_rows(), grid)

    def starts(self) -> Ints:
        """How often each state began an episode."""
        starts = np.zeros(0 if self.prior.nodes is None else self._nodes.space.states, np.int64)
        starts[list(self._starts)] = list(self._starts.values())
        return starts

    def saved(self) -> Arrays:
        parts = {
            "rows": self._live_rows(),
            "starts": self.starts(),
            "varied": np.array(self._varied),
        }
        return {f"ledger.{name}": array for name, array in parts.items()} | self.trail.saved()

    def restore(self, saved: Arrays) -> None:
        if "ledger.rows" not in saved:  # a table's world keeps its own totals
            return
        rows = like(np.zeros(0, OUTCOME), saved["ledger.rows"])
        if "least" not in (saved["ledger.rows"].dtype.names or ()):  # the first format kept means
            limits, mean = self.prior.reward_range or _ANYTHING, rows["reward"]
            may_vary = self.prior.noisy_rewards & (limits[0] < mean) & (mean < limits[1])
            may_vary &= self._grid.density > 0
            rows["least"], rows["most"] = (np.where(may_vary, end, mean) for end in limits)
        self._live = {
            (choice, after, cell_of(self._grid, seen[2])): seen
            for choice, after, *seen in rows.tolist()
        }
        self._led_to = {key[0]: key[1] for key in self._live if self.prior.deterministic}
        self._starts = _counter(saved["ledger.starts"])
        self._varied = bool(saved["ledger.varied"])
        self.trail.restore(saved)

    @cached_property
    def _nodes(self) -> Nodes:
        return self.prior.finite_nodes(USER)

    @cached_property
    def _reward_slack(self) -> float:
        return SINGLE_PRECISION * max(map(abs, self.prior.reward_range or (0.0, 0.0)))

    @property
    def _states(self) -> int:
        return self._nodes.space.states

    def _live_rows(self) -> Records:
        return np.array([(*key[:2], *seen) for key, seen in self._live.items()], OUTCOME)

    def _all_rows(self) -> Records:
        return self._live_rows() if self._live else self._bulk

    def _rows(self) -> Records:
        return merged_rows(self._all_rows(), self._states, self._grid)

    def _check_support(
        self,
        choice: Ints | int,
        after: Ints | int,
        reward: Floats | float,
        who: Callable[[int], str],
    ) -> None:
        support, slack = self.prior.support, self._reward_slack
        if support is None:
            return
        found = support.find(choice, after)
        pays = (support.least[found] - slack <= reward) & (reward <= support.most[found] + slack)
        if not np.all(possible := pays & (found >= 0)):
            row, space = int(np.argmin(possible)), self._nodes.space
            made, reached, paid = (np.ravel(each)[row] for each in (choice, after, reward))
            raise ProblemError(
                f"{who(row)} went {_move_in_words(space, made, reached)} for "
                f"a reward of {paid:g}, which is outside the declared support. Declare that "
                f"outcome too, or leave out {option('known_support', True)}."
            )

    def _second_outcome(self, choice: int, after: int) -> ProblemError:
        space = self._nodes.space
        return ProblemError(
            f"{self._source} gave one move two outcomes, though it is declared deterministic: it "
            f"went {_move_in_words(space, choice, after)}, and earlier to "
            f"{space.state_name(self._led_to[choice])!r}. Make whatever decides that a part of the "
            f"state, or give {problem_option('deterministic', False)}."
        )

    def _check_one_next_state(self, moves: Moves, locate: Callable[[int], str]) -> None:
        if clash := _first_clash(moves.choice, moves.next_state, 0):
            (row, other), space = clash, self._nodes.space
            move = _move_in_words(space, moves.choice[row], moves.next_state[row])
            raise ProblemError(
                f"{locate(row)}: the log went {move}, but to "
                f"{space.state_name(moves.next_state[other])!r} on "
                f"{locate(other).rpartition(', ')[2]}, and moves were declared deterministic. "
                f"Correct it, or give {option('deterministic', False)}."
            )

    def _check_fixed_rewards(self, moves: Moves, locate: Callable[[int], str]) -> None:
        move = moves.choice * self._nodes.space.states + moves.next_state
        if clash := _first_clash(move, moves.reward, self._reward_slack):
            row, other = clash
            raise ProblemError(
                f"{locate(row)}: the reward is {moves.reward[row]:.9g}, but the same state, "
                f"action and next state paid {moves.reward[other]:.9g} on "
                f"{locate(other).rpartition(', ')[2]}, and rewards were taken as fixed. Correct "
                f"it, or declare {option('noisy_rewards', True)}."
            )

    def _refusal(self, fault: int, culprit: str, reward: float) -> ProblemError:
        if fault == _REWARD:
            return ProblemError(
                f"{culprit} gave the reward {reward:.9g}, outside the reward range "
                f"{_span(self.prior.ranges(culprit)[0])}. Correct it, or declare a wider range."
            )
        if fault == _RETURN:
            span = _span((self._checks.bottom.min(), self._checks.top.max()))
            return ProblemError(
                f"{culprit} gave rewards whose return is outside the value range {span} "
                f"({self.prior.value_range_source}). Declare a wider value_range."
            )
        return ProblemError(
            f"{culprit} says `terminated` whenever an episode reaches the horizon, after "
            "moves that go on at other steps. Running out of time is not termination: say "
            "`truncated`, or make the time a part of the state."
        )

    def _return_refusal(self, moves: Moves, last: int, locate: Callable[[int], str]) -> Exception:
        """Names the row from which the return passes its range, as was noticed at the `last`."""
        checks, rows = self._checks, range(last, last - moves.step[last] - 1, -1)
        later = (moves.step[last] + 1) * checks.stride
        goes_on = not self._nodes.space.terminal[moves.next_state[last]]
        least, most = goes_on * checks.bottom[later], goes_on * checks.top[later]
        faults = []
        for row in rows:
            least, most = (moves.reward[row] + checks.discount * rest for rest in (least, most))
            bottom, top = (end[moves.step[row] * checks.stride] for end in checks[1:3])
            faults.append((least - top, row, f"at least {least:g}", (bottom, top)))
            faults.append((bottom - most, row, f"at most {most:g}", (bottom, top)))
        _, row, amount, limits = max(faults)
        return ProblemError(
            f"{locate(row)}: the return from here on is {amount}, outside the value range "
            f"{_span(limits)} ({self.prior.value_range_source}). Correct the rewards, or declare "
            f"a wider {option('value_range')} or only a {option('reward_range')}."
        )


def _first_clash(key: Ints, value: Ints | Floats, slack: float) -> tuple[int, int] | None:
    """The first row whose value is not that of the earliest row with its key, and that row."""
    _, earliest, kind = np.unique(key, return_index=True, return_inverse=True)
    rows = np.flatnonzero(np.abs(value - value[earliest[kind]]) > slack)
    return (int(rows[0]), int(earliest[kind[rows[0]]])) if len(rows) else None


def _move_in_words(space: Space, choice: int, after: int) -> str:
    state = int(np.searchsorted(space.first_choice, choice, side="right")) - 1
    action = space.action_names[space.action[choice]]
    return f"from {space.state_name(state)!r} by {action!r} to {space.state_name(after)!r}"


def _counter(times: Ints) -> Counter[int]:
    return Counter({state: int(times[state]) for state in np.flatnonzero(times).tolist()})


def _with_slack(rewards: Range) -> Range:
    slack = SINGLE_PRECISION * max(-rewards[0], rewards[1])
    return rewards[0] - slack, rewards[1] + slack


def _span(limits: Range) -> str:
    return f"[{limits[0] + 0.0:g}, {limits[1]:g}]"


@entry
def _first_fault(
    checks: _Checks, step: Ints, choice: Ints, reward: Floats, ended: Flags
) -> tuple[int, int]:
    for row in range(len(step)):
        if step[row] == 0:
            checks.still_to_come[0], checks.still_to_come[1] = _ANYTHING
        fault = _fault(checks, step[row] * checks.stride, choice[row], reward[row], ended[row])
        if fault:
            return row, fault
    return 0, _SOUND


@kernel
def _fault(checks: _Checks, step: int, choice: int, reward: float, ended: bool) -> int:
    """Live play calls this as plain Python, and a log through compiled code."""
    if not _within(reward, checks.rewards):
        return _REWARD
    if len(checks.top) == 0:
        return _SOUND
    if not _can_stay_in_range(checks, step, reward, ended):
        return _RETURN
    timed = checks.stride > 0 and len(checks.goes_on) > 0
    return _TIMEOUT if timed and _ends_by_the_clock(checks, step, choice, ended) else _SOUND


@kernel
def _within(reward: float, limits: Range) -> bool:
    return limits[0] <= reward <= limits[1]


@kernel
def _can_stay_in_range(checks: _Checks, step: int, reward: float, ended: bool) -> bool:
    """Some way of going on must keep the return from every earlier step in the value range."""
    bottom, top, later = checks.bottom[step], checks.top[step], step + checks.stride
    slack = SINGLE_PRECISION * (top - bottom)
    least = (max(checks.still_to_come[0], bottom) - reward - slack) / checks.discount
    most = (min(checks.still_to_come[1], top) - reward + slack) / checks.discount
    checks.still_to_come[0], checks.still_to_come[1] = least, most
    if ended:
        return least <= 0 <= most
    return least <= checks.top[later] and most >= checks.bottom[later]


@kernel
def _ends_by_the_clock(checks: _Checks, step: int, choice: int, ended: bool) -> bool:
    """Steps share their counts, so a time limit taken for an ending would distort them all."""
    if step + 2 != len(checks.top):
        checks.goes_on[choice] += -1 if ended else 1
    elif not ended:
        checks.timeouts[0] = -np.inf
    elif checks.goes_on[choice] > 0:
        checks.timeouts[0] += 1
    return checks.timeouts[0] >= _TIMEOUTS_TO_BE_SURE
