"""States that have no list and no numbers: what is known of one is what its simulator shows."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from gapless._base.errors import ProblemError
from gapless.model.space import MAX, MIN, plain_name

MASK_KEYS = "action_mask", "action_masks"
_PASS_THEM = "Pass actions=[…], and in a game player=1 for max or player=-1 for min."


@dataclass(frozen=True, eq=False, slots=True)
class Turn:
    """A state of a simulator, with what can be done there. Equal observations make equal turns."""

    observation: Any
    actions: Sequence[Hashable]  # the legal ones; none once the episode has ended
    player: int = MAX  # +1 where max moves, and -1 where min does
    name: Any = None  # as the simulator calls the state

    def __post_init__(self) -> None:
        if self.player not in (MAX, MIN):
            raise ProblemError(f"player is 1 for max and -1 for min. Got {self.player!r}.")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Turn) and self._key() == other._key()

    def __hash__(self) -> int:
        return hash(self._key())

    def _key(self) -> Hashable:
        return plain_name(self.observation), self.player


class Glimpse(NamedTuple):
    """What a learner is told of a simulator before it plays, to lay out its features."""

    turns: Sequence[Turn]  # from random play
    is_game: bool = False
    # For each number in an observation, how many categories it names, or 0 if it is a quantity.
    categories: Sequence[int] = ()


class TurnPolicy:
    """A policy on states that cannot be listed. Call it as `policy(step, state)`.

    Where the legal actions or the mover vary, and the state does not show them, give `actions`,
    and `player` as +1 for max or -1 for min. `evaluate` does that for you.
    """

    actions: Sequence[Hashable] | None = None  # where every state has the same

    def __call__(
        self,
        step: int,
        state: Any,
        actions: Sequence[Hashable] | None = None,
        player: int | None = None,
    ) -> Any:
        state = as_turn(state, self.actions, self.plays_both_sides, _PASS_THEM, actions, player)
        if len(state.actions) == 0:
            raise ProblemError(f"There is no legal action in state {state.observation!r:.200}.")
        return self.choose(step, state)

    def choose(self, step: int, turn: Turn) -> Any:
        """An action, or {action: probability}."""
        raise NotImplementedError

    @property
    def plays_both_sides(self) -> bool:
        return False


def as_turn(
    state: Any,
    usual: Sequence[Hashable] | None,
    is_game: bool,
    remedy: str,
    actions: Sequence[Hashable] | None = None,
    player: int | None = None,
) -> Turn:
    """A user's state, with the legal actions and the mover that it shows, unless they are given."""
    if isinstance(state, Turn):
        return state
    if hasattr(state, "current_player"):  # a state of OpenSpiel's
        actions = state.legal_actions() if actions is None else actions
        player = player or (MIN if state.current_player() else MAX)
    if actions is None and isinstance(state, Mapping):
        mask = next((state[key] for key in MASK_KEYS if key in state), None)
        actions = None if mask is None else np.flatnonzero(mask).tolist()
    actions = usual if actions is None else actions
    if actions is None:
        raise ProblemError(f"The state does not show its legal actions. {remedy}")
    if player is None and is_game:
        raise ProblemError(f"The state does not show whose turn it is. {remedy}")
    return Turn(state, list(actions), MAX if player is None else player)
