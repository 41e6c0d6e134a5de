"""A `Fit` is one plan as a function of the state. The policies here play by fits, and save them.

Each player has regressions of its own, and values are always in max's payoff. With the default
features a player has a *row* of weights for each action that it has met, and a last row for any
other. A feature function describes the action too, so there one row serves all.
"""

import os
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gapless._base.archives import Header, shaped, write_policy_archive
from gapless._base.arrays import Arrays, Ints
from gapless._base.errors import ProblemError
from gapless.learners.linear.feature_maps import FeatureFunction, needs_its_function
from gapless.learners.linear.fitted.coders import Coder
from gapless.learners.linear.fitted.reading import Point, Reader, Singles
from gapless.learners.linear.policies import Mixture, action_named
from gapless.learners.linear.q_function import LOWER, UPPER
from gapless.model.space import MAX, MIN, plain_name
from gapless.model.turns import Turn, TurnPolicy

POLICY_KIND, MIXTURE_KIND = "fitted policy", "fitted mixture"
_REMEMBERED_SETS = 4096  # of legal actions


class Table(NamedTuple):
    """One player's part of a plan."""

    actions: list[str]  # of the rows, by `action_key`
    weights: Singles  # [layers, sides, rows, size]; a layer for each step, or one for all
    spread: Singles  # [rows, draws, size]; for a bonus, ‖spread·φ‖ is beta times the width


class Key(str):
    """An action as text, by which a file can name any."""


def action_key(action: Hashable) -> str:
    return str(action) if isinstance(action, Key) else ascii(plain_name(action))


def offset(spread: Singles, side: int, is_drawn: bool) -> Singles:
    """What U or L adds to its regression, from spread·φ along the last axis."""
    if is_drawn:
        return spread.min(axis=-1) if side == LOWER else spread.max(axis=-1)
    bonus = np.sqrt(np.vecdot(spread, spread))
    return -bonus if side == LOWER else bonus


@dataclass(frozen=True, eq=False)
class Fit:
    """The first side is U. The second, if there is one, is L."""

    coder: Coder | None  # None where a function gives the features
    tables: dict[int, Table]  # by player
    is_drawn: bool  # it explores by random weights, and not by a bonus
    centres: Singles  # [layers, sides], what the regressions are shrunk towards
    _known_rows: dict[Hashable, Ints | slice] = field(default_factory=dict, init=False)

    def values(self, step: int, point: Point, side: int) -> Singles:
        """U or L of each action, not yet clipped, and less the centre."""
        if (table := self.tables.get(point.player)) is None:
            raise ProblemError("This policy was learned for one player, so it cannot play min.")
        layer = min(step, len(table.weights) - 1)
        if self.coder is None:
            means = point.numbers.dot(table.weights[layer, side, 0])
            spread = point.numbers.dot(table.spread[0].T)
        else:
            code, rows = self.coder(point.numbers), self._rows(point)
            means = table.weights[layer, side, rows].dot(code)
            spread = table.spread[rows].reshape(-1, len(code)).dot(code).reshape(len(means), -1)
        means += offset(spread, side, self.is_drawn)
        return means

    @property
    def sides(self) -> int:
        return self.tables[MAX].weights.shape[1]

    def greedy(self, step: int, point: Point) -> int:
        """Argmax U for max, and argmin L for min; the lowest rank on a tie."""
        if point.player == MAX:
            return int(self.values(step, point, UPPER).argmax())
        return int(self.values(step, point, self.sides - 1).argmin())

    def without_bonus(self) -> "Fit":
        """Its one side lies halfway between the regressions of U and L."""
        tables = {
            player: Table(actions, weights.mean(axis=1, keepdims=True), 0 * spread[:, :1])
            for player, (actions, weights, spread) in self.tables.items()
        }
        return Fit(self.coder, tables, self.is_drawn, self.centres.mean(axis=1, keepdims=True))

    def _rows(self, point: Point) -> Ints | slice:
        asked = point.player, *point.actions
        if (rows := self._known_rows.get(asked)) is None:
            if len(self._known_rows) > _REMEMBERED_SETS:
                self._known_rows.clear()
            known = {key: row for row, key in enumerate(self.tables[point.player].actions)}
            found = [known.get(action_key(action), len(known)) for action in point.actions]
            is_slice = found == list(range(len(found)))  # which copies no weights
            rows = self._known_rows[asked] = slice(len(found)) if is_slice else np.array(found)
        return rows

    def arrays(self, prefix: str) -> Arrays:
        parts = {"is_drawn": np.array(self.is_drawn), "centres": self.centres}
        parts |= self.coder.arrays() if self.coder else {}
        for player, (actions, weights, spread) in self.tables.items():
            parts[f"actions{player:+}"] = np.array(actions, np.str_)
            parts[f"weights{player:+}"], parts[f"spread{player:+}"] = weights, spread
        return {f"{prefix}.{name}": array for name, array in parts.items()}

    @staticmethod
    def restored(prefix: str, saved: Arrays, length: int) -> "Fit":
        """`length` is that of a point's numbers."""
        start = f"{prefix}."
        parts = {key.removeprefix(start): saved[key] for key in saved if key.startswith(start)}
        coder = Coder.restored(parts) if "coder" in parts else None
        size, tables = coder.size if coder else length, {}
        centres = shaped(parts["centres"], np.float32, None, None)
        for player in (MAX, MIN) if f"weights{MIN:+}" in parts else (MAX,):
            actions = parts[f"actions{player:+}"].tolist()
            shape = len(actions) + 1, size
            weights = shaped(parts[f"weights{player:+}"], np.float32, *centres.shape, *shape)
            spread = shaped(parts[f"spread{player:+}"], np.float32, shape[0], None, size)
            if not (weights.size and spread.size) or (coder and len(coder.origin) != length):
                raise ValueError("the parts do not fit together")
            tables[player] = Table(actions, weights, spread)
        return Fit(coder, tables, bool(parts["is_drawn"]), centres)


class Domain(NamedTuple):
    """What a policy needs besides its fit."""

    reader: Reader
    actions: Sequence[Hashable] | None  # where every state has the same
    horizon: int | None


class FittedPolicy(TurnPolicy):
    """A greedy policy over features. Call it as `policy(step, state)`."""

    def __init__(self, fit: Fit, domain: Domain, random_moves: float = 0.0) -> None:
        self.fit, self.domain, self.actions = fit, domain, domain.actions
        self._random_moves = random_moves

    def __repr__(self) -> str:
        rows = sum(len(table.actions) or 1 for table in self.fit.tables.values())
        return f"<FittedPolicy: {rows * self.fit.tables[MAX].weights.shape[-1]:,} features>"

    @property
    def plays_both_sides(self) -> bool:
        return MIN in self.fit.tables

    def choose(self, step: int, turn: Turn) -> Any:
        steps = self.domain.horizon or np.inf
        if not isinstance(step, int | np.integer) or not 0 <= step < steps:
            raise ProblemError(f"The policy acts at steps 0 to {steps - 1}, not at {step!r}.")
        best = turn.actions[self.fit.greedy(int(step), self.domain.reader.read(turn))]
        if not self._random_moves:
            return best
        chances = dict.fromkeys(turn.actions, self._random_moves / len(turn.actions))
        chances[best] += 1 - self._random_moves
        return chances

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the policy, with no pickle. `gapless.load_policy` reads it."""
        _write(Path(path), POLICY_KIND, [self.fit], [1], self.domain)


@dataclass(frozen=True, eq=False, repr=False)
class FittedMixture(Mixture):
    fits: Sequence[Fit]
    episodes: Sequence[int]  # that each fit played
    domain: Domain

    def __repr__(self) -> str:
        return f"<Mixture of the policies of {sum(self.episodes):,} episodes>"

    def parts(self) -> Iterator[tuple[FittedPolicy, float]]:
        for fit, played in zip(self.fits, self.episodes, strict=True):
            if played:
                yield FittedPolicy(fit, self.domain), played / sum(self.episodes)

    def save(self, path: str | os.PathLike[str]) -> None:
        _write(Path(path), MIXTURE_KIND, self.fits, self.episodes, self.domain)


def _write(
    path: Path, kind: str, fits: Sequence[Fit], episodes: Sequence[int], domain: Domain
) -> None:
    reader, actions, horizon = domain
    header = {
        "action_names": None if actions is None else list(actions),
        "horizon": horizon,
        "length": reader.length,
        "categories": list(reader.categories),
        "episodes": list(episodes),
    }
    arrays = [fit.arrays(f"fit{number}") for number, fit in enumerate(fits)]
    write_policy_archive(path, kind, header, {key: each[key] for each in arrays for key in each})


def read_fitted(
    path: Path, header: Header, arrays: Arrays, function: FeatureFunction | None
) -> FittedPolicy | FittedMixture:
    episodes, length = list(map(int, header["episodes"])), int(header["length"])
    fits = [Fit.restored(f"fit{number}", arrays, length) for number in range(len(episodes))]
    if fits[0].coder is not None:
        function = None
    elif not callable(function):
        raise needs_its_function(path)
    names = header["action_names"]
    actions = None if names is None else list(map(action_named, names))
    reader = Reader(function, actions is not None, header["categories"], length)
    domain = Domain(reader, actions, header["horizon"])
    if header["kind"] == POLICY_KIND:
        return FittedPolicy(fits[0], domain)
    return FittedMixture(fits, episodes, domain)
