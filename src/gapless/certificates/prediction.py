"""Evidence that something known before a move predicts its outcome, as an e-value.

The assumption under test is that the outcomes y in one *cell*, such as a state and an action, are
independent draws from one distribution p. A *covariate* x is anything that was known before the
move. Under the assumption an e-value E reaches 1/α with a chance of at most α, whatever chose the
cells and the covariate. E is the mean of two e-values.

*By cell*, E = Π_c (1 − w + w·e_c), where w is 1 over the number of cells, and

    e_c = k!/(k·(k − 1)) · Π_x Dir(the outcomes in c that have this x) / max_p Π_y p(y)^(n_y − 1).

Here k outcomes were seen in c, n_y times each, and Dir is their marginal likelihood under a
Dirichlet(1/k) prior. That is the universal inference of Wasserman, Ramdas and Balakrishnan (2020),
with a prior that gives a set of k outcomes the weight k!/(k·(k − 1))·Π p(y). Those weights sum to
at most 1, so the possible outcomes need not be known.

*By pairs* finds an effect that is spread thinly over many cells. Each odd visit to a cell is
paired with the next one. Whatever was known before the first, either is as likely to have the
greater outcome. So the wins and losses at each value of x are tosses of a fair coin, and they are
bet on by the Krichevsky–Trofimov mixture. A pair that was never finished counts against the bet.
"""

import math
from functools import cached_property

import numpy as np

from gapless._base.arrays import Flags, Floats, Ints, distinct
from gapless._base.compiled import entry, unsigned

_VALUES = 31  # by cell, values of a covariate that are equal modulo this are taken as one
_MOST_ENTRIES = 2**17  # by cell, only so many pairs of cell and outcome are counted
_TIE, _WIN, _LOSS, _UNFINISHED = range(4)
_NO_ROW = -1


class Outcome:
    """One outcome of some moves, ready to be tested against any number of covariates."""

    def __init__(self, cell: Ints, label: Ints, order: Ints, size: Ints | None = None) -> None:
        """`order` lists the rows by time. Pairs compare the `size`, which is `label` by default."""
        self._cell, self._label, self._order = cell, label, order
        self._size = label if size is None else size

    def evidence(self, covariate: Ints) -> float:
        """log E, for a covariate whose values are small whole numbers from 0."""
        entries, cell_of = self._entries
        table = np.zeros((len(cell_of) + 1, _VALUES), np.int64)
        tosses = np.zeros((int(covariate.max()) + 1, 4), np.int64)
        _tally(entries, self._results, covariate.astype(np.int32, copy=False), table, tosses)
        both = _by_cell(table[:-1], cell_of), _by_pairs(tosses)
        return float(np.logaddexp(*both)) - math.log(2)

    def evidence_of_guess(self, guess: Ints) -> float:
        """log E that a label is the one on the earlier row `guess`, where that is not -1."""
        rows = np.flatnonzero(guess >= 0)
        partner, guessed = self._partners[rows], self._label[guess[rows]]
        own, other = self._label[rows] == guessed, self._label[partner] == guessed
        results = _results(own > other, own < other, partner)
        tosses = np.bincount(results, minlength=4)
        return _by_pairs(tosses[None]) if tosses[_WIN] > tosses[_LOSS] else -math.inf

    @cached_property
    def _partners(self) -> Ints:
        partner = np.empty(len(self._cell), np.int32)
        waiting = np.full(int(self._cell.max()) + 1, _NO_ROW, np.int64)
        _pair_up(self._cell.astype(np.int64, copy=False), self._order, waiting, partner)
        return partner

    @cached_property
    def _results(self) -> Ints:
        other = self._size[self._partners]
        results = _results(self._size > other, self._size < other, self._partners)
        del self._partners  # which takes four times the memory
        return results

    @cached_property
    def _entries(self) -> tuple[Ints, Ints]:
        """Each row's entry in the table, and each entry's cell. A spare entry takes the rest."""
        labels = int(self._label.max()) + 1
        entries: Ints = self._cell * np.int64(labels)
        entries += self._label
        if entries.max() < 8 * _MOST_ENTRIES:
            times = np.bincount(entries)
            cell: Ints = np.arange(len(times)) // labels
        else:
            example, entries = distinct(entries)
            times, cell = np.bincount(entries), self._cell[example]
        outcomes, visits = np.bincount(cell, times > 0).astype(int), np.bincount(cell, times)
        # The cells with the most visits for each outcome can show the most.
        best = np.argsort(-(visits * (outcomes > 1)) / outcomes.clip(min=1), kind="stable")
        counted = np.zeros(len(outcomes), bool)
        counted[best[np.cumsum(outcomes[best]) <= _MOST_ENTRIES]] = True
        kept = (counted & (outcomes > 1))[cell] & (times > 0)
        place = np.where(kept, np.cumsum(kept) - 1, np.count_nonzero(kept)).astype(np.int32)
        return place[entries], distinct(cell[kept])[1]


def _results(wins: Flags, losses: Flags, partner: Ints) -> Ints:
    results = wins.astype(np.int8) * _WIN + losses.astype(np.int8) * _LOSS
    results[partner == _NO_ROW] = _UNFINISHED
    return results


def _by_cell(table: Ints, cell_of: Ints) -> float:
    """From the counts of each entry and value. Entries stand in the order of their cells."""
    from scipy.special import gammaln, xlogy

    if len(table) == 0:
        return -math.inf
    outcomes = np.bincount(cell_of)
    prior = 1 / outcomes[cell_of]
    at, value = np.nonzero(table)
    learned = gammaln(table[at, value] + prior[at]) - gammaln(prior[at])
    by_value = np.add.reduceat(table, np.cumsum(outcomes) - outcomes)
    log_mixture = np.bincount(cell_of[at], learned) - gammaln(by_value + 1).sum(axis=1)
    repeats = table.sum(axis=1) - 1
    total = np.bincount(cell_of, repeats)
    log_best = np.bincount(cell_of, xlogy(repeats, repeats)) - xlogy(total, total)
    log_weight = gammaln(outcomes + 1) - np.log(outcomes * (outcomes - 1))
    return _of_any(log_weight + log_mixture - log_best)


def _by_pairs(tosses: Ints) -> float:
    from scipy.special import gammaln

    tosses = tosses[tosses.any(axis=1)]
    more, fewer = (pick(tosses[:, _WIN], tosses[:, _LOSS]) for pick in (np.maximum, np.minimum))
    fewer = np.minimum(more, fewer + tosses[:, _UNFINISHED])
    log_mixture = gammaln(more + 0.5) + gammaln(fewer + 0.5) - gammaln(more + fewer + 1)
    return _of_any(log_mixture - math.log(math.pi) + (more + fewer) * math.log(2))


def _of_any(log_e: Floats) -> float:
    """Combine e-values on separate moves, of which only a few may be large."""
    share = 1 / max(2, len(log_e))
    return float(np.logaddexp(math.log1p(-share), math.log(share) + log_e).sum())


@entry
def _pair_up(cell: Ints, order: Ints, waiting: Ints, partner: Ints) -> None:
    """The second row of a pair is its own partner, and so always ties."""
    for row in order:
        earlier = waiting[unsigned(cell[row])]
        if earlier == _NO_ROW:
            waiting[cell[row]], partner[row] = row, _NO_ROW
        else:
            waiting[cell[row]], partner[earlier], partner[row] = _NO_ROW, row, row


@entry
def _tally(entries: Ints, results: Ints, covariate: Ints, table: Ints, tosses: Ints) -> None:
    for row in range(len(covariate)):
        value = unsigned(covariate[row])
        table[unsigned(entries[row]), value % unsigned(_VALUES)] += 1
        tosses[value, unsigned(results[row])] += 1
