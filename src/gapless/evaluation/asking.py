"""Finds what a policy would have done on each row of a log whose states are not listed."""

from collections.abc import Hashable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

import numpy as np

from gapless._base.arrays import Floats, Ints, items
from gapless._base.errors import SettingError, unknown
from gapless._base.streams import Purpose, generator
from gapless._base.user_code import Watchdog, require_two_arguments
from gapless.certificates.weighting import Play
from gapless.logs.columns import other_columns
from gapless.logs.contexts import ContextLog
from gapless.logs.propensities import unrounded
from gapless.policies.functions import Function, read_reply
from gapless.policies.scored import ScoredPolicy
from gapless.sheets.cells import read_numbers
from gapless.sheets.sheet import Sheet, first

COLUMN = "column:"
_ROWS_AT_ONCE = 50_000
_SUM_ERROR = 0.02


def titles_of(given: object) -> list[str]:
    """The columns that a policy such as column:p or column:p0+p1 names, if it is one."""
    if not (isinstance(given, str) and given.startswith(COLUMN)):
        return []
    return [title.strip() for title in given.removeprefix(COLUMN).split("+")]


def from_columns(log: ContextLog, titles: list[str], actions: int) -> Play:
    """One column holds the policy's chance of the logged action. Several hold every action's."""
    from scipy import sparse

    known = other_columns(log.sheet, every=True)
    for title in (title for title in titles if title not in known):
        raise SettingError(unknown("column for a policy", title, known))
    if len(titles) not in (1, actions):
        raise SettingError(
            "Name one column, with the policy's chance of the logged action, or one for each of "
            f"the {actions:,} actions. Got {len(titles)}."
        )
    cells = log.sheet.typed(known[titles[0]]).alias(titles[0]).to_frame()
    cells = cells.with_columns(log.sheet.typed(known[title]).alias(title) for title in titles[1:])
    sheet = Sheet(log.sheet.source, cells, log.sheet.lines, log.sheet.separator, log.sheet.is_file)
    chances = read_numbers(sheet, *titles)
    for title, chance in zip(titles, chances, strict=True):
        sheet.refuse_cells((chance < 0) | (chance > 1), title, "It must be a chance, from 0 to 1.")
    if len(titles) == 1:
        _, least, most = unrounded(chances[0], np.full(len(sheet), actions))
        # These need not sum to 1, as the policy may prefer actions that were never logged.
        return Play(np.minimum(least, chances[0]), np.maximum(most, chances[0]))
    table = np.column_stack(chances)
    if np.any(wrong := np.abs(table.sum(axis=1) - 1) > _SUM_ERROR):
        sheet.refuse(first(wrong), f"the policy's chances sum to {table[first(wrong)].sum():.4g}.")
    return _of_table(log, sparse.csr_array(table / table.sum(axis=1, keepdims=True)))


def uniform(log: ContextLog, actions: int) -> Play:
    from scipy import sparse

    chance = np.full(len(log.step), 1 / actions)
    if len(chance) * actions > 100 * _ROWS_AT_ONCE:
        return Play(chance, chance)
    return _of_table(log, sparse.csr_array(np.full((len(chance), actions), 1 / actions)))


def from_scores(log: ContextLog, policy: ScoredPolicy, actions: Sequence[Hashable]) -> Play:
    states = log.states
    if set(policy.columns) == set(states.columns):
        states = states.select(policy.columns)
    ranks = [next(iter(read_reply("The policy", name, actions, "any"))) for name in policy.actions]
    blocks = (slice(at, at + _ROWS_AT_ONCE) for at in range(0, len(log.step), _ROWS_AT_ONCE))
    chosen = np.concatenate([policy.choices(states[rows], log.step[rows]) for rows in blocks])
    rows = np.arange(len(chosen))
    return _of_entries(log, len(actions), rows, np.array(ranks)[chosen], np.ones(len(rows)))


def from_function(
    log: ContextLog,
    policy: Function,
    actions: Sequence[Hashable],
    role: str,
    seed: int,
    timeout: float,
) -> Play:
    """Ask once about each row, so that the function may draw its action, or remember an episode.

    The episodes come in a random order. A function that draws from the same seed as the logged
    behaviour did would otherwise repeat its actions.
    """
    require_two_arguments(policy, role, "the step, and a tuple of the state's values")
    order = generator(seed, Purpose.SHUFFLE, 1).permutation(len(log.starts))
    rows, ranks = (
        items(np.r_[log.starts, len(log.step)], order),
        {a: at for at, a in enumerate(actions)},
    )
    entries: tuple[list[int], list[int], list[float]] = [], [], []
    reset = getattr(policy, "reset", None)

    def ask(rows: Ints) -> None:
        states = log.states[rows].iter_rows() if log.states.width else [()] * len(rows)
        for row, step, state in zip(rows.tolist(), log.step[rows].tolist(), states, strict=True):
            if step == 0 and callable(reset):
                watchdog.call(role, reset)
            reply: Any = watchdog.call(role, policy, step, state)
            is_plain = type(reply) in (int, str) and reply in ranks
            answer = {ranks[reply]: 1.0} if is_plain else read_reply(role, reply, actions, state)
            for kept, new in zip(
                entries, ([row] * len(answer), answer, answer.values()), strict=True
            ):
                kept.extend(new)  # type: ignore[attr-defined]

    with closing(Watchdog(timeout)) as watchdog:
        for block in np.array_split(rows, 1 + len(rows) // _ROWS_AT_ONCE):
            watchdog.run(partial(ask, block))
    return _of_entries(log, len(actions), *map(np.asarray, entries))


def _of_entries(log: ContextLog, actions: int, row: Ints, action: Ints, chance: Floats) -> Play:
    from scipy import sparse

    return _of_table(log, sparse.csr_array((chance, (row, action)), (len(log.step), actions)))


def _of_table(log: ContextLog, table: Any) -> Play:
    chance = np.asarray(table[np.arange(len(log.step)), log.action]).ravel()
    return Play(chance, chance, table)
