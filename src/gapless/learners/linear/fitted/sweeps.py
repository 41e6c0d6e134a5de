"""One plan from all moves so far. A *sweep* regresses r + γ·V(s′) on φ, and then works out V anew.

A plan with a layer for each step is the papers' backward pass: it sweeps once for each step, from
V = 0. A plan with one layer sweeps a few times under a discount, from the last plan's V. Either
way the features, Σ and the bonuses are found once, and a sweep is two products of matrices.

A plan depends on nothing but the experience and the last plan, so a resumed run repeats it.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import lapack

from gapless._base.arrays import Floats, Ints
from gapless._base.limits import require_memory
from gapless.learners.linear.fitted.coders import Coder
from gapless.learners.linear.fitted.experience import Experience
from gapless.learners.linear.fitted.fits import Fit, Table, offset
from gapless.learners.linear.fitted.reading import Singles
from gapless.learners.linear.q_function import UPPER
from gapless.model.space import MAX, MIN

SMALLER = "Use fewer features, or fewer episodes."
_CHUNK = 1024  # states at a time, so that what is worked out for them stays in the cache
_JITTER = 1e-13  # of the trace of Σ, so that rounding cannot make it indefinite
Variances = dict[int, Singles]  # by player, [rows, size]: the regression of the squared errors


class Recipe(NamedTuple):
    """What tells the algorithms apart."""

    limits: Floats  # [layers, 2], the value range
    discount: float
    sweeps: int | None  # None for the backward pass
    sides: int  # 2 keeps L as well as U
    follows_greedy: bool  # VU and VL are both read at the greedy action, not each at its own best
    ridge: float
    action_ridge: float = 0.0  # draws the weights of the actions towards their mean
    draws: int = 0  # of random weights, in place of a bonus
    variance_floor: float | None = None  # a move's weight is floor/(floor + its variance)
    observes_min: bool = False  # a state of min's is worth the move that was made there
    hopes: bool = False  # a move that is unlike any so far is worth the top of the value range

    def hoping(self, ceiling: float) -> "Recipe":
        bottom, top = self.limits.T
        return self._replace(
            limits=np.column_stack([bottom, np.clip(ceiling, bottom, top)]), hopes=True
        )


def first_fit(
    recipe: Recipe, coder: Coder | None, experience: Experience, beta: float
) -> tuple[Fit, Variances]:
    """The plan that is made of no data."""
    size = coder.size if coder else experience.numbers.shape[1]
    _require_room(recipe, size, len(experience.rows), 0, 0)
    spread = np.eye(size) * beta / recipe.ridge**0.5
    if recipe.draws:
        spread = np.zeros((recipe.draws, size))
    weights = np.zeros((len(recipe.limits), recipe.sides, 1, size), np.float32)
    tables = {side: Table([], weights, spread[None].astype(np.float32)) for side in experience.rows}
    fit = Fit(coder, tables, recipe.draws > 0, _centres(recipe, coder))
    return fit, dict.fromkeys(tables, weights[0, 0])


def next_fit(
    recipe: Recipe,
    last: Fit,
    variances: Variances,
    experience: Experience,
    beta: float,
    rng: np.random.Generator,
) -> tuple[Fit, Variances]:
    experience.gather()
    coder = last.coder and last.coder.rescaled(experience.numbers)
    rows = max(map(len, experience.rows.values())) + 1
    size, kept = last.tables[MAX].weights.shape[-1], len(experience.numbers)
    _require_room(recipe, size, rows * len(last.tables), kept, kept * rows)
    centres = _centres(recipe, coder)
    parts = [_Part(recipe, centres, experience, player) for player in last.tables]
    # The last column stays 0, and is where TERMINAL points.
    values = np.zeros((recipe.sides, len(experience.states) + 1), np.float32)
    for part in parts:
        start = part.prepare(last, variances[part.player], coder, beta, rng)
        if recipe.sweeps is not None:
            values[:, part.states] = part.settle(start, last.centres[0], recipe.limits[0])
    backward = range(len(recipe.limits) - 1, -1, -1)
    *layers, final = backward if recipe.sweeps is None else [0] * recipe.sweeps
    for layer in layers:
        for part in parts:
            part.regress(values, layer)
        for part in parts:
            q = part.predict(part.weights[layer], part.codes)
            values[:, part.states] = part.settle(q, centres[layer], recipe.limits[layer])
    for part in parts:
        part.regress(values, final)
    tables = {part.player: Table(part.actions, part.weights, part.spread) for part in parts}
    if recipe.variance_floor is not None:
        variances = {part.player: part.variances(values) for part in parts}
    return Fit(coder, tables, last.is_drawn, centres), variances


def _centres(recipe: Recipe, coder: Coder | None) -> Singles:
    """A ridge shrinks towards 0. Where values are above that, no new move would be worth a try.

    So the default features regress U's shortfall from the top. A user's may be unable to express
    that constant, and `_Regression.widths` allows for the shrinking in the bonus instead.
    """
    centres = np.zeros((len(recipe.limits), recipe.sides), np.float32)
    if recipe.hopes and coder is not None:
        centres[:, UPPER] = recipe.limits[:, 1]
    return centres


def _require_room(recipe: Recipe, size: int, rows: int, kept: int, choices: int) -> None:
    tables = (rows * (8 * size + 8 * recipe.sides * len(recipe.limits)) + 48 * size) * size
    require_memory(tables + 12 * kept * size + 16 * recipe.sides * choices, "a plan", SMALLER)


class _Part:
    """One player's states and moves. Its moves are sorted by their rows of weights."""

    def __init__(
        self, recipe: Recipe, centres: Singles, experience: Experience, player: int
    ) -> None:
        self._centres = centres
        self._recipe, self.player, self.actions = recipe, player, list(experience.rows[player])
        owned, counts = experience.states["player"] == player, experience.states["actions"]
        self._by_action, self._count = experience.by_action, int(owned.sum())
        self.states: Ints | slice = slice(-1) if owned.all() else np.flatnonzero(owned)
        moves = experience.moves[owned[experience.moves["state"]]]
        place, ranks = (owned.cumsum() - 1)[moves["state"]], moves["rank"]
        own_choices, counts = owned.repeat(counts), counts[owned]
        legal, first = experience.legal[own_choices], counts.cumsum() - counts
        self._numbers = experience.numbers[owned if self._by_action else own_choices]
        self._rows = max(1, len(self.actions))

        rows = legal[first[place] + ranks]
        order = rows.argsort(kind="stable")
        ends = np.searchsorted(rows[order], np.arange(self._rows + 1)).tolist()
        self._blocks = list(map(slice, ends, ends[1:]))
        self._rewards, self._after = moves["reward"][order], moves["after"][order]
        self._code_of_move = (place if self._by_action else first[place] + ranks)[order]

        # A state with fewer actions than the most repeats its last, which changes no best value.
        choices = first + np.minimum(np.arange(counts.max(initial=1))[:, None], counts - 1)
        if recipe.observes_min and player == MIN:
            choices[:, place] = first[place] + ranks
        if self._by_action:
            choices = legal[choices] * np.int64(self._count) + np.arange(self._count)
        is_whole = self._by_action and len(choices) == self._rows
        is_whole = is_whole and np.array_equal(choices.ravel(), np.arange(choices.size))
        self._choices = None if is_whole else choices

    def prepare(
        self,
        last: Fit,
        variances: Singles,
        coder: Coder | None,
        beta: float,
        rng: np.random.Generator,
    ) -> Singles:
        """Find the features, Σ and the bonuses. Returns the last plan's regression of Q."""
        recipe, before = self._recipe, last.tables[self.player]
        self.codes = _encoded(last.coder, self._numbers)
        size, rows = self.codes.shape[1], len(self.actions) + 1
        self.weights = np.zeros((len(recipe.limits), recipe.sides, rows, size), np.float32)
        self.weights[0, :, : before.weights.shape[2]] = before.weights[0]
        start = self.predict(self.weights[0], self.codes)
        shares = self._shares(variances)
        if coder is not last.coder:
            self.codes = _encoded(coder, self._numbers)
        self.spread = np.zeros((rows, recipe.draws or size, size), np.float32)
        self._regressions = []
        hope = max(0.0, recipe.limits[0, 1]) if recipe.hopes and coder is None else 0.0
        for row, block in enumerate([*self._blocks, slice(0)][:rows]):
            features = self.codes[self._code_of_move[block]]
            self._regressions.append(_Regression(features, shares[block], recipe))
            root = self._regressions[-1].widths(beta, hope * recipe.ridge)
            draws = rng.normal(size=(recipe.draws, size))
            self.spread[row] = draws @ root if recipe.draws else root
        self._coupling = _coupling(self._regressions[: self._rows], recipe.action_ridge)
        self._offsets = self._arranged(self._all_offsets())
        return start

    def predict(self, weights: Singles, codes: Singles) -> Singles:
        """[sides, rank, state]."""
        used = weights[:, : self._rows].reshape(-1, codes.shape[1])
        # BLAS is over twice as fast with the tall matrix on the left.
        found = (codes @ np.ascontiguousarray(used.T)).T
        return self._arranged(found.reshape(len(weights), self._rows * len(codes)))

    def settle(self, q: Singles, centres: Singles, limits: Floats) -> Singles:
        """V of each side at each state. It uses up `q`."""
        q += self._offsets
        best, worst = (np.maximum, -np.inf) if self.player == MAX else (np.minimum, np.inf)
        if self._recipe.follows_greedy and len(q) > 1:
            own, other = q if self.player == MAX else q[::-1]
            np.copyto(other, worst, where=own != best.reduce(own))
        values = best.reduce(q, axis=1)
        values += centres[:, None]
        return values.clip(*limits.tolist(), out=values)

    def regress(self, values: Singles, layer: int) -> None:
        self._fit(self._targets(values, layer), self.weights[layer])

    def variances(self, values: Singles) -> Singles:
        """The regression of the squared errors of U, at the first step."""
        errors, fitted = self._targets(values, 0)[:1], np.zeros_like(self.weights[0, :1])
        for row, block in enumerate(self._blocks):
            errors[:, block] -= (self.codes @ self.weights[0, 0, row])[self._code_of_move[block]]
        self._fit(errors**2, fitted)
        return fitted[0]

    def _fit(self, targets: Singles, weights: Singles) -> None:
        """From [sides, moves] into [sides, rows, size]."""
        rows = list(zip(self._regressions, self._blocks, strict=False))
        apart = [regression(targets[:, block]) for regression, block in rows]
        pull = None if self._coupling is None else sum(apart) @ self._coupling
        for row, own in enumerate(apart):
            weights[:, row] = own if pull is None else own + pull @ self._regressions[row].inverse

    def _targets(self, values: Singles, layer: int) -> Singles:
        later = self._recipe.discount * values.take(self._after, axis=1)
        return self._rewards + later - self._centres[layer, :, None]

    def _shares(self, variances: Singles) -> Singles:
        shares, floor = np.ones(len(self._rewards), np.float32), self._recipe.variance_floor
        if floor is not None:
            for block, fitted in zip(self._blocks, variances, strict=False):
                variance = (self.codes @ fitted)[self._code_of_move[block]]
                shares[block] = 1 / (1 + variance.clip(min=0).astype(np.float64) / floor)
        return shares

    def _all_offsets(self) -> Singles:
        recipe, codes = self._recipe, self.codes
        found = np.empty((recipe.sides, self._rows, len(codes)), np.float32)
        for first in range(0, len(codes), _CHUNK):
            chunk = slice(first, first + _CHUNK)
            for row in range(self._rows):
                spread = codes[chunk] @ self.spread[row].T
                for side in range(recipe.sides):
                    found[side, row, chunk] = offset(spread, side, recipe.draws > 0)
        return found.reshape(recipe.sides, self._rows * len(codes))

    def _arranged(self, flat: Singles) -> Singles:
        if self._choices is None:
            return flat.reshape(len(flat), self._rows, self._count)
        return flat.take(self._choices, axis=1)


def _encoded(coder: Coder | None, numbers: Singles) -> Singles:
    if coder is None:
        return numbers
    codes = np.empty((len(numbers), coder.size), np.float32)
    for first in range(0, len(numbers), _CHUNK):
        codes[first : first + _CHUNK] = coder(numbers[first : first + _CHUNK])
    return codes


class _Regression:
    """Σ and its inverse need double precision: rounding them would shift every prediction."""

    def __init__(self, features: Singles, shares: Singles, recipe: Recipe) -> None:
        """It uses up `features`."""
        size, roots = features.shape[1], np.sqrt(shares)[:, None]
        features *= roots
        gram, self._total = np.zeros((size, size)), np.zeros(size)
        for first in range(0, len(features), _CHUNK):
            chunk = features[first : first + _CHUNK].astype(np.float64)
            gram += chunk.T @ chunk
            self._total += roots[first : first + _CHUNK, 0] @ chunk
        gram.flat[:: size + 1] += recipe.ridge + _JITTER * gram.trace()
        root = self._root = _inverse_root(gram)
        if recipe.action_ridge:
            root = _inverse_root(gram + recipe.action_ridge * np.eye(size))
        self.inverse: Floats = root.T @ root
        self._weighted = np.multiply(features, roots, out=features)

    def widths(self, beta: float, pull: float) -> Floats:
        """A matrix M for which ‖Mφ‖² = beta²·φᵀΣ⁻¹φ + pull²·‖Σ⁻¹φ‖².

        A ridge shifts the prediction of weights w by at most ridge·‖w‖·‖Σ⁻¹φ‖.
        """
        if not pull:
            return beta * self._root
        both = np.vstack([beta * self._root, pull * self.inverse])
        return np.asarray(np.linalg.qr(both, mode="r"))

    def __call__(self, targets: Singles) -> Floats:
        """The weights for each row of targets. What they have in common is summed exactly."""
        common = targets.sum(axis=-1, keepdims=True) / max(1, targets.shape[-1])
        return ((targets - common) @ self._weighted + common * self._total) @ self.inverse


def _coupling(regressions: list[_Regression], action_ridge: float) -> Floats | None:
    """From the sum of the rows' separate weights to action_ridge × the mean of their joint ones.

    What decides a move is a small difference between large values. Fitted apart, each on the
    states where it happened to be played, the actions would differ mostly by their errors. So the
    loss also has action_ridge·Σ‖w − mean‖², and then w = inverse·(Φᵀtargets + action_ridge·mean).
    """
    if not action_ridge:
        return None
    whole = (1 + _JITTER) * len(regressions) * np.eye(len(regressions[0].inverse))
    root = _inverse_root(whole - action_ridge * sum(each.inverse for each in regressions))
    return action_ridge * root.T @ root


def _inverse_root(gram: Floats) -> Floats:
    return np.asarray(lapack.dtrtri(np.linalg.cholesky(gram), lower=True)[0])
