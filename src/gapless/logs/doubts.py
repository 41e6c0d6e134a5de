"""Tests a log, and decides from what it refutes which constructions may still be used.

A refutation only ever takes a construction away. If none is left, or if the rows seem to mean
something other than they say, the log is refused with the declaration that would settle it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NoReturn

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, items
from gapless._base.errors import ProblemError
from gapless._base.options import option
from gapless._base.streams import Purpose, generator
from gapless.certificates.prediction import Outcome
from gapless.certificates.refutation import (
    ACTION,
    COMPLETE,
    ENDING,
    INDEPENDENT,
    MARKOV,
    NEXT_STATE,
    REWARD,
    Clue,
    Covariate,
    Finding,
    History,
    about_starts,
    across_episodes,
    fingerprints,
    is_refuted,
    last_places,
    refuting,
    repeated_row,
)
from gapless.logs.columns import (
    covariates_of,
    follows_outcome,
    hashes,
    other_columns,
    restates_outcome,
)
from gapless.logs.episodes import first_skipped
from gapless.logs.propensities import Propensities, check_against_actions
from gapless.logs.reading import Reading
from gapless.model.space import Start
from gapless.sheets.sheet import IGNORE, Sheet, columns_option

_OF_ORDER = Clue.QUARTER, Clue.EARLIER_REWARD, Clue.EARLIER_ACTION, Clue.EARLIER_END
_KINDS_COUNTED = 20_000
_FEWEST_ALIKE = 20  # episodes with one return, before that looks like a filter


@dataclass(frozen=True)
class Standing:
    """What the log refutes. A finding is given in words, and is None if there is none."""

    not_markov: str | None = None  # which rules out counts and replay
    remedy: str = ""  # for that
    out_of_order: str | None = None  # which rules out replay
    other_starts: str | None = None  # than the problem's, which leaves only the counts
    # The behaviour went by more than the state, though that was not seen to matter. Where
    # weighting can answer, it then answers alone.
    saw_more: bool = False


@dataclass(frozen=True)
class Suspect:
    """A log that is about to be tested."""

    sheet: Sheet
    history: History
    chance: Propensities | None
    reading: Reading
    horizon: int | None
    loose: bool = False  # the moves make no episodes
    cut: Flags | None = None  # the recording stops after such a move
    start: Start | None = None
    may_hold_resets: bool = True  # episodes may start where earlier ones stopped

    def refuse(self, fault: object, remedy: str) -> NoReturn:
        raise ProblemError(f"{self.sheet.source}: {fault}. {remedy}")

    def columns(self) -> Iterator[Covariate]:
        for title, name in other_columns(self.sheet).items():
            yield from covariates_of(title, self.sheet.typed(name), self.history)

    def covariates(self) -> Iterator[Covariate]:
        yield from self.history.of_own_episode()
        yield Covariate(Clue.QUARTER, self.history.quarter)
        yield from self.columns()
        if self.chance is not None and np.ptp(written := self.chance.written) > 0:
            likelier = written > _cell_means(self.history.cell, written)
            yield Covariate(Clue.COLUMN, likelier.view(np.int8), "propensity")

    def shuffled(self) -> "Suspect":
        """With the episodes in a random order, or the moves if they make none."""
        history, rng = self.history, generator(0, Purpose.SHUFFLE)
        if self.loose:
            rows: Ints = rng.permutation(len(history.step))
            history = replace(history, step=np.zeros_like(history.step))
        else:
            rows = items(
                np.r_[history.starts, len(history.step)], rng.permutation(len(history.starts))
            )
        history = replace(history.take(rows), time=np.arange(len(rows)))
        chance = self.chance and self.chance.take(rows)
        return replace(self, sheet=self.sheet.view(rows), history=history, chance=chance, cut=None)


def _cell_means(cell: Ints, values: Floats) -> Floats:
    return (np.bincount(cell, values) / np.bincount(cell).clip(min=1))[cell] * (1 + 1e-6)


def check_complete(sheet: Sheet, history: History, reading: Reading) -> None:
    """Refuse a log whose episodes' numbers show that some were left out."""
    if "episode" not in sheet or COMPLETE in reading.assume or not (skip := first_skipped(sheet)):
        return
    number, is_count = skip
    returns = np.add.reduceat(history.reward, history.starts)
    if is_count or (len(returns) >= _FEWEST_ALIKE and np.ptp(returns) == 0):
        raise ProblemError(
            f"{sheet.source}: the episodes' numbers skip {number}, so some seem to be left out. "
            "If that was because of how they went, no bound can hold: use the whole log. If it "
            f"had nothing to do with that, add {option('assume', COMPLETE)}."
        )


def check_not_repeated(log: Suspect, states: Ints | None = None) -> None:
    """Refuse a log that holds the same episodes several times, as if they were new evidence.

    `states` are hashes, for a log whose history has no states.
    """
    if INDEPENDENT in log.reading.assume:
        return
    remedy = (
        "A copy is no new evidence. Was a batch appended twice, a table joined, or a seed used "
        f"again? Keep one copy. If they are separate draws, add {option('assume', INDEPENDENT)}."
    )
    if rows := repeated_row(log.history) or _repeated_start(log):
        later, earlier = (log.sheet.locate(row).rpartition(", ")[2] for row in rows)
        log.refuse(f"the moves up to {later} repeat those up to {earlier}, chance and all", remedy)
    if (copies := _copies(log, states)) > 1:
        log.refuse(f"every episode occurs {copies} times, or a multiple of that", remedy)


def _repeated_start(log: Suspect) -> tuple[int, int] | None:
    """Where no move has any chance in it, the starts may still have some."""
    history, starts = log.history, log.history.starts
    if log.loose or _has_chance(history):
        return None
    times = np.bincount(history.state[starts])
    if np.ptp(times[times > 0]) <= 1 and (np.count_nonzero(times) == 1 or _by_design(history)):
        return None  # they are taken in turn
    firsts = history.take(starts)
    drawn = replace(firsts, cell=firsts.step, reward=0 * firsts.reward, next_state=firsts.state)
    rows = repeated_row(drawn)
    return rows and (int(starts[rows[0]]), int(starts[rows[1]]))


def _has_chance(history: History) -> bool:
    some = np.zeros(history.cell.max() + 1, np.int64)
    some[history.cell] = history.fingerprints
    return not np.array_equal(some[history.cell], history.fingerprints)


def _copies(log: Suspect, states: Ints | None) -> int:
    """A number that divides the count of every kind of episode, if that is no accident.

    A count that chance decides is a multiple of m about one time in m.
    """
    history = log.history
    moves, step = history.fingerprints, history.step * (not log.loose)
    moves, rows = (
        moves if states is None else fingerprints(moves, states),
        np.flatnonzero(step == 0),
    )
    kinds = np.add.reduceat(fingerprints(moves, step), rows) if step.any() else moves
    head = kinds[:_KINDS_COUNTED]
    counts = [np.diff(np.flatnonzero(np.r_[True, head[1:] != head[:-1]])), _counts(kinds)]
    if np.gcd.reduce(counts[1]) > 1:  # too few kinds may be told apart by the other columns
        others = (hashes(log.sheet.typed(name))[rows] for name in other_columns(log.sheet).values())
        counts += [_counts(fingerprints(kinds, each)) for each in others]
    for each in filter(len, counts):
        if is_refuted((len(each) - 1) * math.log(copies := int(np.gcd.reduce(each))), 100):
            # Where no move has any chance in it, a copy changes nothing.
            return copies if _has_chance(history) else 1
    return 1


def _counts(hashed: Ints) -> Ints:
    """How often each hash occurs. Those that share their last bits are counted together."""
    times = np.bincount(hashed & (2 ** min(len(hashed).bit_length() + 2, 20) - 1))
    return times[times > 0]


def examine(log: Suspect, terminal: Flags) -> Standing:
    """Test a log whose states are listed. `terminal` flags those in which no move is made."""
    check_not_repeated(log)
    if log.chance is not None:
        check_against_actions(log.sheet, log.chance, log.history.action)
    assume, standing = log.reading.assume, Standing()
    if not log.loose and INDEPENDENT not in assume:
        standing = Standing(
            out_of_order=_about_starts(log), other_starts=_other_starts(log, terminal)
        )
    if MARKOV in assume:
        return standing
    found = _findings(log)
    if found and _is_sorted(log):
        standing = replace(standing, out_of_order="its episodes are sorted by their outcomes")
        log = log.shuffled()
        found = _findings(log)
    _check_cuts(log, found)
    if log.horizon == 1 and found:
        found, drift = _confounders(log, found)
        standing = replace(standing, out_of_order=standing.out_of_order or drift)
    if found:
        check_layout(log, found)
        return replace(standing, not_markov=str(found[0]), remedy=_remedy(log, found[0]))
    varies = log.chance and log.chance.vary_unexplained(log.history.cell, log.history.step)
    return replace(standing, saw_more=bool(varies))


def _findings(log: Suspect) -> list[Finding]:
    names = other_columns(log.sheet)

    def counts(finding: Finding) -> bool:
        if finding.title in names:
            cells = log.sheet.typed(names[finding.title])
            is_later = restates_outcome(finding.title, cells, log.history)
            return not (is_later or follows_outcome(cells, log.history))
        return INDEPENDENT not in log.reading.assume or finding.clue not in _OF_ORDER

    found = refuting(log.history.outcomes, log.covariates()) + across_episodes(log.history)
    return sorted(filter(counts, found), key=lambda each: -each.evidence)


def _about_starts(log: Suspect) -> str | None:
    """Refuse the chunks of one run. Starts that are only sorted, or drift, spoil just the order."""
    found = about_starts(log.history)
    linked = [each for each in found if each.clue is Clue.EARLIER_END]
    if linked and log.horizon != 1 and log.reading.one_run is None and not _by_design(log.history):
        log.refuse(
            linked[0],
            f"If the episodes are chunks of one run, add {option('one_run', True)} and "
            f"{option('start', 'STATE')}. If the last next state of each is already that of the "
            f"reset, add {option('reset_states', True)}. If the row after each stop is a "
            f"vector environment's reset, add {option('autoreset_rows', True)}. If each does "
            f"start afresh, add {option('one_run', False)}.",
        )
    return str(found[0]) if found else None


def _by_design(history: History) -> bool:
    """Whether the starts are sorted or taken in turn, so that each start fixes the next one."""
    start, before = history.state[history.starts], last_places(history, history.starts[1:] - 1)
    pair = start[:-1].astype(np.int64) * (start.max() + 1) + start[1:]
    pairs, times = np.unique(pair, return_counts=True)
    usual = np.zeros(start.max() + 1, np.int64)
    usual[pairs[np.argsort(times)] // len(usual)] = pairs[np.argsort(times)]
    odd = pair != usual[start[:-1]]
    carried = odd.any() and np.array_equal(before[odd], start[1:][odd])
    return bool(np.count_nonzero(odd) < len(np.unique(start)) and not carried)


def _other_starts(log: Suspect, terminal: Flags) -> str | None:
    """Test the logged starts against the problem's own distribution, by a Dirichlet mixture."""
    from scipy.special import gammaln

    if log.start is None:
        return None
    plays = ~terminal[log.start.states]
    states, chances = log.start.states[plays], log.start.probability[plays]
    times = np.bincount(log.history.state[log.history.starts], minlength=len(terminal))[states]
    mixture = np.sum(gammaln(times + 0.5) - gammaln(0.5))
    mixture -= gammaln(times.sum() + len(times) / 2) - gammaln(len(times) / 2)
    if len(times) < 2 or not is_refuted(mixture - times @ np.log(chances / chances.sum())):
        return None
    return "its episodes do not start in each state as often as those of the problem do"


def _check_cuts(log: Suspect, found: list[Finding]) -> None:
    """Refuse next states that seem to be those of a reset, unless more is `found` elsewhere."""
    outcomes, reading = log.history.outcomes, log.reading
    if log.cut is None or reading.reset_states is not None or NEXT_STATE not in outcomes:
        return
    # An episode that ends is not cut, so only the moves after which it went on can be compared.
    going_on = ~log.history.ended & (log.history.next_state >= 0)
    if not (log.cut & going_on).any() or (log.cut | ~going_on).all():
        return
    cell = np.where(going_on, log.history.cell + 1, 0)
    after = Outcome(cell, log.history.next_state * going_on, log.history.order)
    cut = Covariate(Clue.CUT, (log.cut & going_on).view(np.int8))
    starts = log.start.states if log.start else log.history.state[log.history.starts]
    if np.isin(log.history.next_state[cut.values > 0], starts).mean() < 0.9:
        return
    rival = max((each.evidence for each in found if each.clue is not Clue.STEP), default=0.0)
    if (own := refuting({NEXT_STATE: after}, [cut])) and own[0].evidence > 0.9 * rival:
        log.refuse(
            own[0],
            "If the last next state of an episode is already that of the reset, add "
            f"{option('reset_states', True)}. If it is the move's own, add "
            f"{option('reset_states', False)}.",
        )


def _is_sorted(log: Suspect) -> bool:
    """Whether the episodes that start alike stand in the order of an outcome."""
    history = log.history
    if "time" in log.sheet:
        return False
    rows = np.arange(len(history.step)) if log.loose else history.starts
    lengths = np.diff(np.r_[rows, len(history.step)])
    last = rows + lengths - 1
    returns = np.add.reduceat(history.rounded_reward.astype(np.int64), rows)
    order = np.argsort(history.cell[rows], kind="stable")
    alike = np.diff(history.cell[rows][order]) == 0
    for key, slack in (returns, lengths.max()), (lengths, 0), (history.next_state[last], 0):
        rises = np.diff(key[order])[alike]
        if np.any(np.abs(rises) > slack) and (rises.min() >= -slack or rises.max() <= slack):
            return True
    return False


def _confounders(log: Suspect, found: list[Finding]) -> tuple[list[Finding], str | None]:
    """In one decision, what predicts the reward harms only if it predicts the action too.

    Also returns a drift that did no harm, but spoils the order.
    """
    history = log.history
    action = {ACTION: Outcome(history.state, history.action, history.order)}
    wanted = {(each.clue, each.title) for each in found if each.clue in (Clue.COLUMN, Clue.QUARTER)}
    both = {
        (each.clue, each.title)
        for each in log.covariates()
        if (each.clue, each.title) in wanted
        and (each.title == "propensity" or refuting(action, [each]))
    }
    harmless: set[tuple[Clue, str]] = {*wanted - both}
    drift = next((each for each in found if each.clue is Clue.QUARTER), None)
    if (Clue.QUARTER, "") in harmless:
        harmless |= {(Clue.EARLIER_REWARD, ""), (Clue.EARLIER_END, "")}  # which a drift explains
    return [each for each in found if (each.clue, each.title) not in harmless], drift and str(drift)


def check_layout(log: Suspect, found: list[Finding]) -> None:
    """Refuse rows that seem to mean something else. No construction would be right on those."""
    history, reading = log.history, log.reading

    def find(outcome: str | None, *clues: Clue) -> Finding | None:
        fitting = (each for each in found if each.clue in clues and outcome in (None, each.outcome))
        return next(fitting, None)

    first_pay = history.reward[history.starts[1:]]
    unpaid = bool(history.step.any()) and np.count_nonzero(first_pay) <= len(first_pay) // 10
    late = find(REWARD, Clue.PREVIOUS_ACTION, Clue.PREVIOUS_STATE, Clue.FIRST)
    late = late if unpaid and not first_pay.any() else None
    if (shifted := find(REWARD, Clue.EARLIER_ACTION, Clue.EARLIER_END)) and shifted.evidence >= (
        find(REWARD, Clue.QUARTER, Clue.EARLIER_REWARD) or shifted
    ).evidence:
        late = shifted
    resets = find(None, Clue.FIRST) if unpaid and log.may_hold_resets else None
    causes = [
        (resets, "autoreset_rows", "the row after each stop is a vector environment's reset"),
        (
            late,
            "late_rewards",
            "each row holds the reward of the move before it",
        ),
    ]
    causes = [each for each in causes if each[0] and getattr(reading, each[1]) is None]
    if causes and not (reading.autoreset_rows or reading.late_rewards):
        remedies = [f"If {cause}, add {option(name, True)}." for _, name, cause in causes]
        neither = " and ".join(option(name, False) for _, name, _ in causes)
        log.refuse(causes[0][0], f"{' '.join(remedies)} If not, add {neither}.")
    if (limit := find(ENDING, Clue.STEP, Clue.FIRST)) and reading.endings != "real":
        remedy = f"If it is, add {option('endings', 'time-limit')}."
        if reading.endings is not None:
            remedy = (
                "Mark the episodes that were cut short in a column `truncated`. If none really "
                f"ended, name the column of stops with {columns_option('truncated', 'COLUMN')}."
            )
        log.refuse(
            limit,
            f"That looks like a time limit, which is no ending. {remedy} If the endings are real, "
            f"add {option('endings', 'real')}, and make the step a part of the state.",
        )


def _remedy(log: Suspect, finding: Finding) -> str:
    if finding.title == "propensity":
        return (
            f"Add what the behaviour saw to the state: {columns_option('state', 'COLUMN+COLUMN')}."
        )
    if finding.clue is Clue.COLUMN:
        also = "It predicts the action too. " * (log.horizon == 1)
        parts = "COLUMN+" * ("state" in log.sheet) + finding.title
        return (
            f"{also}If it was known before the move, make it a part of the state: "
            f"{columns_option('state', parts)}. If it was recorded afterwards, add "
            f"{columns_option(IGNORE, finding.title)}."
        )
    if finding.clue in _OF_ORDER:
        return (
            "The problem seems to change as the log goes on, or one episode affects the next. "
            "Use a part of the log in which it stays the same, or add what changes to the state."
        )
    lacking = "the step" if finding.clue in (Clue.STEP, Clue.FIRST) else "what is missing"
    return (
        f"So the state does not hold all that matters: make {lacking} a part of it. If some rows "
        f"are padding, mark the real ones in a column, and add {columns_option('valid', 'COLUMN')}."
    )
