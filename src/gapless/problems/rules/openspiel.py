"""OpenSpiel's games. Player 0 is max.

A two-player zero-sum game of perfect information becomes a table, if it is small enough. Any other
game is a simulator, which `openspiel_play` holds.

A state is identified by the text that OpenSpiel prints for it, which seldom shows how many moves
have been made. Where a limit on moves matters, their number is added to that text.
"""

from __future__ import annotations

import math
import random
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from types import ModuleType
from typing import TYPE_CHECKING

from gapless._base.errors import ProblemError, SettingError, TooLargeError, unknown
from gapless._base.options import problem_option
from gapless._base.settings import checked
from gapless._base.user_code import import_extra
from gapless.model.graph import longest_path
from gapless.model.problem import Problem
from gapless.model.space import MAX, MIN
from gapless.problems.rules.enumeration import (
    EnumerationOptions,
    Rules,
    enumerate_rules,
    refuse_if_wide,
)
from gapless.problems.rules.openspiel_play import as_simulator

if TYPE_CHECKING:
    from pyspiel import Game, GameType, State

PREFIX = "openspiel:"
END = "end"
_LIMITS = "horizon", "max_moves", "max_game_length", "max_player_turns"  # as games call them
_GAMES_CHECKED = 100


class SpielOptions(EnumerationOptions):
    count_moves: bool | None = None  # by default, where a parameter shortens the game
    table: bool | None = None  # false plays it as a simulator, and true refuses to


def open_openspiel(source: str, options: Mapping[str, object]) -> Problem:
    """`source` may hold parameters, as in `openspiel:pig(winscore=20)`, and `options` adds more."""
    pyspiel = import_extra("pyspiel", "openspiel")
    own = {key: value for key, value in options.items() if key in SpielOptions.model_fields}
    parameters = {key: value for key, value in options.items() if key not in own}
    game = _load(pyspiel, source.removeprefix(PREFIX), parameters)
    chosen = checked(SpielOptions, own, "OpenSpiel option")
    try:
        if chosen.table is not False:
            _check_kind(pyspiel.GameType, source, game)
            return _as_table(source, game, chosen)
        notes: tuple[str, ...] = ()
    except (ProblemError, TooLargeError) as reason:
        if chosen.table or chosen.count_moves is not None or "max_states" in own:
            raise
        notes = (f"It is played as a simulator. {reason}",)
    return replace(as_simulator(pyspiel, source, game, _name), notes=notes)


def _as_table(source: str, game: Game, chosen: SpielOptions) -> Problem:
    counted = _is_shortened(game) if chosen.count_moves is None else chosen.count_moves
    keys = _Keys(source, _counted_name if counted else _name)
    problem = _listed(source, game, keys, chosen.max_states)
    if chosen.count_moves is not False:
        _check_whole_games(game, keys)
    if counted:
        return replace(problem, notes=("States count the moves made, so that a limit holds.",))
    longest = longest_path(problem.finite().table, problem.finite().start.states)
    if longest is not None and longest <= game.max_game_length():
        return problem
    note = (
        "Positions can repeat. Any limit that OpenSpiel puts on repetitions, or on moves (it "
        f"states {game.max_game_length():,}), is left out. {problem_option('count_moves', True)} "
        "counts moves."
    )
    return replace(problem, notes=(note,))


def _listed(source: str, game: Game, keys: _Keys, limit: int) -> Problem:
    # Before the search too, whose queue of whole states can be large from the first few moves.
    refuse_if_wide(source, [game.new_initial_state()], _random_game, keys.name, limit)
    start = list(past_chance(game.new_initial_state()))
    if any(state.player_return(0) for _, state in start):
        raise ProblemError(f"{source} pays a reward before the first move. Choose another game.")
    rules = Rules(source, start, _owner, _actions, _outcomes, keys, str, keys.name)
    has_no_chance = game.get_type().chance_mode.name == "DETERMINISTIC"
    return enumerate_rules(rules, limit, discount=1.0, deterministic=has_no_chance)


def _is_shortened(game: Game) -> bool:
    """Whether a limit on moves is set below the game's own. A default of 0 stands for none."""
    given, defaults = game.get_parameters(), game.get_type().parameter_specification
    return any(
        0 < given.get(name, 0) < (defaults[name] or math.inf) for name in defaults.keys() & _LIMITS
    )


def _check_whole_games(game: Game, keys: _Keys) -> None:
    """The search takes the shortest way to each state, and so misses rules that end long games."""
    rng = random.Random(0)
    for _ in range(_GAMES_CHECKED):
        state = game.new_initial_state()
        while not state.is_terminal():
            state.apply_action(rng.choice(state.legal_actions()))
            if not state.is_chance_node():
                keys(state)


def _load(pyspiel: ModuleType, text: str, options: Mapping[str, object]) -> Game:
    # Names are checked here, because OpenSpiel also prints each error that it raises.
    kinds = {kind.short_name: kind for kind in pyspiel.registered_games()}
    name = text.partition("(")[0]
    if name not in kinds:
        raise SettingError(unknown("OpenSpiel game", name, kinds))
    defaults = kinds[name].parameter_specification
    try:
        parameters = {**pyspiel.game_parameters_from_string(text), **options}
        del parameters["name"]
        for key, value in parameters.items():
            if key not in defaults:
                raise SettingError(unknown(f"{name} parameter", key, defaults))
            if isinstance(defaults[key], str | float) and type(value) is int:
                parameters[key] = type(defaults[key])(value)
        return pyspiel.load_game(name, parameters)
    except (pyspiel.SpielError, TypeError, IndexError, RuntimeError) as error:
        raise SettingError(
            f"OpenSpiel cannot load {text!r}: {str(error).splitlines()[0].rstrip('.')}. "
            f"Its parameters, with their defaults, are {defaults}."
        ) from error


def _check_kind(kinds: type[GameType], source: str, game: Game) -> None:
    kind = game.get_type()
    faults = {
        "has simultaneous moves": kind.dynamics != kinds.Dynamics.SEQUENTIAL,
        "has imperfect information": kind.information != kinds.Information.PERFECT_INFORMATION,
        "is not for two players": game.num_players() != 2,
        "is not zero-sum": kind.utility != kinds.Utility.ZERO_SUM,
        "hides the odds of its chance moves": kind.chance_mode
        == kinds.ChanceMode.SAMPLED_STOCHASTIC,
    }
    if found := [fault for fault, holds in faults.items() if holds]:
        raise ProblemError(
            f"{source} {' and '.join(found)}, and a table needs a two-player zero-sum game "
            "with turns and perfect information."
        )


def _owner(state: State) -> int:
    return MAX if state.current_player() == 0 else MIN


def _actions(state: State) -> list[int]:
    return state.legal_actions()


def _outcomes(state: State, action: int) -> Iterator[tuple[float, State, float]]:
    so_far = state.player_return(0)
    for chance, successor in past_chance(state.child(action)):
        yield chance, successor, successor.player_return(0) - so_far


def past_chance(state: State) -> Iterator[tuple[float, State]]:
    """The decisions and endings to which chance leads from `state`, with their probabilities."""
    pending = [(1.0, state)]
    while pending:
        chance, state = pending.pop()
        if state.is_chance_node():
            pending += [(chance * p, state.child(draw)) for draw, p in state.chance_outcomes()]
        else:
            yield chance, state


def _random_game(root: State, rng: random.Random) -> Iterator[State]:
    """The decisions of one game. Each is the same object, changed in place."""
    state = root.clone()
    while not state.is_terminal():
        if not state.is_chance_node():
            yield state
        state.apply_action(rng.choice(state.legal_actions()))


def _name(state: State) -> str:
    """The text alone may leave out whose turn it is."""
    return f"player {state.current_player()}: " + str(state).rstrip("\n").replace("\n", "/")


def _counted_name(state: State) -> str:
    """Chance's draws are not moves, as in OpenSpiel's `max_game_length`."""
    moves = sum(move.player >= 0 for move in state.full_history())
    return f"{_name(state)} (move {moves})"


class _Keys:
    """Keys a state by its name, and refuses a game where the name hides something."""

    def __init__(self, source: str, name: Callable[[State], str]) -> None:
        self._source, self.name = source, name
        self._signatures: dict[str, int] = {}
        self._ended: dict[int, bool] = {}  # by the hash of the text alone

    def __call__(self, state: State) -> str:
        name, ended = self.name(state), state.is_terminal()
        # The return goes in as text, since hash(-1.0) == hash(-2.0).
        signature = hash((repr(state.player_return(0) + 0.0), *state.legal_actions()))
        if (
            self._signatures.setdefault(name, signature) != signature
            or self._ended.setdefault(hash(name.partition(":")[2]), ended) != ended
        ):
            raise ProblemError(
                f"{self._source} has states that print alike but differ in their legal actions or "
                f"returns, so they cannot be told apart ({name!r}). {self._remedy()}"
            )
        return END if ended else name

    def _remedy(self) -> str:
        if self.name is _counted_name:
            return "Write its rules as a Python class instead."
        return (
            f"If a limit on moves is the cause, add {problem_option('count_moves', True)}. For "
            "any other, such as a rule on repetition, write its rules as a Python class."
        )
