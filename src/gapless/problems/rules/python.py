"""A game or an MDP from a plain Python object.

    start                     a state, or a dict of states to probabilities; or a method for it
    actions(state)            the legal actions, of which a terminal state has none
    outcomes(state, action)   (probability, next state, reward to max) for each outcome
    player(state)             "max" or "min", or +1 or -1; an MDP leaves it out
    label(state)              the state's name, if `str(state)` will not do

A game that can only be sampled has `sample(state, action, rng)` for `outcomes`. Its states are
discovered as they are met, unless it lists its `states`. Then it may also list
the next states of each move in `support(state, action)`.

A game with no chance has `successor(state, action)`, which returns (next state, reward to max), or
else declares `deterministic = True`.
"""

import copy
import inspect
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any

import numpy as np

from gapless._base.arrays import as_number, offsets
from gapless._base.copies import Original, copies_of
from gapless._base.errors import (
    USER_FAULTS,
    GaplessError,
    ProblemError,
    SettingError,
    SimulatorError,
    TooLargeError,
    unknown,
)
from gapless._base.generators import Generators, position
from gapless._base.limits import require_table
from gapless._base.settings import checked
from gapless._base.user_code import describe_failure, import_named
from gapless.model.models import Determinism, Sampled, SimulatorOptions, Unlisted
from gapless.model.objective import suggested
from gapless.model.prior import Support
from gapless.model.problem import Problem, find_start
from gapless.model.space import MAX, MIN, Space, Start, plain_name
from gapless.problems.harness import takes_seeds
from gapless.problems.rules.enumeration import (
    EnumerationOptions,
    Outcome,
    Rules,
    asking,
    enumerate_rules,
    how_to_shrink,
    listed_actions,
    unique_names,
)

_PLAYERS = {"max": MAX, "min": MIN, MAX: MAX, MIN: MIN}
_DECLARATIONS = ("horizon", "discount", "reward_range", "value_range")
_STARTS_ASKED = 1_000
_LOADER_OPTIONS = (
    "max_states",
    "fixed_rewards",
    "table",
    "masks",
    "hidden",
    "pauses",
    "deterministic",
    "same_draws",
)
_MEAN_ACTIONS = 100  # what the cap allows for each state, where nothing says how many there are


def open_rules(game: Any, options: Mapping[str, Any]) -> Problem:
    name = type(game).__name__
    _check_methods(name, game)
    declared = {key: getattr(game, key, None) for key in _DECLARATIONS}
    options = {**_own_determinism(game), **options}
    if _is_sampled(game) and not hasattr(game, "states"):
        own = checked(SimulatorOptions, options, "option for rules without states")
        if own.deterministic and isinstance(game.start, Mapping) and len(game.start) > 1:
            own = own.model_copy(update={"deterministic": "moves"})
        found = own.discovery(_MEAN_ACTIONS, hasattr(game, "player"))
        simulator = copies_of(_Unlisted(game))
        model = Unlisted(None, simulator, found if hasattr(game, "actions") else None, found.game)
        return replace(_declared(name, model, declared), **own.declarations())
    rules, is_drawn = read_rules(game)
    if _is_sampled(game):
        sampled = checked(SampledOptions, options, "option for rules")
        return sampled_problem(game, rules, sampled, declared, is_drawn)
    if is_drawn:
        raise ProblemError(
            f"{name}.start() draws its state, and an exact value needs the chances. Return a dict "
            "of states and their probabilities."
        )
    chosen = checked(RulesOptions, options, "option for rules")
    declared["deterministic"] = bool(chosen.deterministic)
    if hasattr(game, "outcomes"):
        return enumerate_rules(rules, chosen.max_states, **declared)
    with _drawing_nothing(game):
        return enumerate_rules(rules, chosen.max_states, **declared)


def _is_sampled(game: Any) -> bool:
    return hasattr(game, "sample") and not hasattr(game, "outcomes")


def _has_successors(game: Any) -> bool:
    return hasattr(game, "successor") and not (hasattr(game, "outcomes") or hasattr(game, "sample"))


def _own_determinism(game: Any) -> dict[str, Any]:
    """What the rules declare, in so many words or by their form."""
    said = getattr(game, "deterministic", _has_successors(game))
    return {} if said is None or callable(said) else {"deterministic": said}


@contextmanager
def _drawing_nothing(game: Any) -> Iterator[None]:
    """Each move is asked for once, so one that is drawn would pass for the only one."""
    generators = Generators(game)
    with generators.borrowed():
        before = [position(each.generator) for each in generators]
        yield
        if before != [position(each.generator) for each in generators]:
            raise ProblemError(
                f"{type(game).__name__} draws random numbers, though `successor` is for moves with "
                "no chance. Write outcomes(state, action) or sample(state, action, rng) instead."
            )


def _only_outcome(game: Any, state: object, action: object) -> list[Outcome]:
    match game.successor(state, action):
        case after, reward:
            return [(1.0, after, reward)]
        case other:
            raise ProblemError(
                f"{type(game).__name__}.successor({state!r}, {action!r}) is {other!r}. Return "
                "(next state, reward)."
            )


def read_rules(game: Any) -> tuple[Rules, bool]:
    """The rules, and whether their start may be another the next time that it is asked for."""
    name, generators = type(game).__name__, Generators(game)
    with asking(name, lambda: "start"), generators.borrowed():
        before = [position(each.generator) for each in generators]
        start = _start_of(game)
        is_drawn = before != [position(each.generator) for each in generators]
        if callable(game.start) and len(start) == 1:  # it may draw from a generator out of reach
            is_drawn = is_drawn or any(_start_of(game) != start for _ in range(_STARTS_ASKED))
    for _, state in start:
        _check_comparable(name, state)

    owner = partial(_owner, game)
    outcomes, label = getattr(game, "outcomes", None), getattr(game, "label", str)
    outcomes = partial(_only_outcome, game) if _has_successors(game) else outcomes
    rules = Rules(name, start, owner, game.actions, outcomes, lambda state: state, label)  # type: ignore[arg-type]
    return rules, is_drawn


def _start_of(game: Any) -> list[tuple[float, Any]]:
    first = game.start() if callable(game.start) else game.start
    chances = first if isinstance(first, Mapping) else {first: 1.0}
    return [(float(chance), state) for state, chance in chances.items() if chance != 0]


def _owner(game: Any, state: object) -> int:
    player = game.player(state) if hasattr(game, "player") else MAX
    if player not in _PLAYERS:
        raise ProblemError(
            f"{type(game).__name__}.player({state!r}) is {player!r}. "
            'Return "max" or "min", or +1 or -1.'
        )
    return _PLAYERS[player]


def call_named(source: str, options: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
    """What `py:module:callable` makes from `options`, and the options that are left for loading."""
    target = import_named(source)
    if not callable(target) or takes_seeds(target):
        return target, dict(options)
    parameters = inspect.signature(target).parameters
    left = {
        key: options[key] for key in _LOADER_OPTIONS if key in options and key not in parameters
    }
    keywords = {key: value for key, value in options.items() if key not in left}
    if not any(each.kind is each.VAR_KEYWORD for each in parameters.values()):
        for key in keywords.keys() - parameters.keys():
            raise SettingError(unknown(f"{source} option", key, parameters))
    try:
        return target(**keywords), left
    except GaplessError:
        raise
    except USER_FAULTS as error:
        raise SimulatorError(
            f"{source} failed: {describe_failure(error)}. Check it, and its options."
        ) from error


def _check_methods(name: str, game: Any) -> None:
    if isinstance(game, type):
        raise SettingError(f"Got the class {game.__name__}. Pass an instance: {game.__name__}().")
    sampled = _is_sampled(game)
    needed = ["start", *["actions"] * (not sampled or hasattr(game, "states"))]
    needed += ["outcomes"] * (not sampled and not _has_successors(game))
    if missing := [method for method in needed if not hasattr(game, method)]:
        raise ProblemError(
            f"{name} has no {' or '.join(missing)}. Rules need start, actions(state), and one of "
            "outcomes(state, action), successor(state, action) or sample(state, action, rng)."
        )


def _check_comparable(name: str, state: Any) -> None:
    kind: Any = type(state)
    if kind.__hash__ is object.__hash__ and state is not None:
        raise ProblemError(
            f"The states of {name} are {kind.__name__} objects, which are never equal to each "
            "other. Use tuples, text or frozen dataclasses."
        )


class RulesOptions(EnumerationOptions, Determinism):
    """The options of rules that list their outcomes."""


class SampledOptions(RulesOptions):
    fixed_rewards: bool | None = None  # a promise that (state, action, next state) fixes the reward
    same_draws: bool = False  # random numbers that no seed changes are a part of the problem
    hidden: bool = False  # the rules remember something that their states do not show


@dataclass(repr=False)
class Sampler:
    """Plays the rules. Outside this class, states go by their labels."""

    name: str
    game: Any
    numbers: Mapping[Hashable, int]
    space: Space
    start: Start | None  # None where the rules draw it themselves
    _states: list[Hashable] = field(init=False)

    def __post_init__(self) -> None:
        self._states = list(self.numbers)

    def reset(self, seed: int) -> Any:
        self._rng = np.random.default_rng(seed)
        if self.start is not None:
            self._number = int(self._rng.choice(self.start.states, p=self.start.probability))
        else:
            chances, states = zip(*_start_of(self.game), strict=True)
            self._number = self.numbers[states[self._rng.choice(len(states), p=chances)]]
        return self.space.state_names[self._number]

    def set_state(self, number: int) -> None:
        self._number = number

    def step(self, action: Any) -> tuple[Any, float, bool, bool]:
        state = self._states[self._number]
        try:
            successor, reward = self.game.sample(state, action, self._rng)
            number, reward = self.numbers.get(successor), as_number(reward)
        except USER_FAULTS as error:
            raise SimulatorError(
                f"{self.name} failed on sample({state!r}, {action!r}): {describe_failure(error)}. "
                "It must return (next state, reward)."
            ) from error
        if number is None:
            raise SimulatorError(
                f"{self.name}.sample({state!r}, {action!r}) led to {successor!r}, which is not "
                "among its states. List every state, the terminal ones too."
            )
        self._number = number
        return self.space.state_names[number], reward, bool(self.space.terminal[number]), False


def sampled_problem(
    game: Any, rules: Rules, options: SampledOptions, declared: Mapping[str, Any], is_drawn: bool
) -> Problem:
    with asking(rules.name, lambda: "listing its states and their actions"):
        numbers = _numbered_states(game, rules.name, options.max_states)
        space = _space(rules, list(numbers))
        start = find_start(space, {str(rules.label(state)): p for p, state in rules.start})
        support = _support(game, rules.name, numbers, space) if hasattr(game, "support") else None
    known = None if is_drawn else start
    simulator = copies_of(Sampler(rules.name, game, numbers, space, known))
    model = Sampled(space, known, simulator, support, can_be_set=True)
    own = SimulatorOptions(**options.model_dump(exclude={"max_states"}))
    if own.deterministic and (known is None or len(known.states) > 1):
        own = own.model_copy(update={"deterministic": "moves"})
    return replace(_declared(rules.name, model, declared), **own.declarations())


def _declared(name: str, model: Sampled | Unlisted, declared: Mapping[str, Any]) -> Problem:
    objective = suggested(declared["horizon"], declared["discount"])
    problem = Problem(name, model, objective, declared["reward_range"], declared["value_range"])
    return replace(problem, is_played_itself=isinstance(model.simulator, Original))


def _support(game: Any, name: str, numbers: Mapping[Hashable, int], space: Space) -> Support:
    moves = []
    for state, number in numbers.items():
        for choice, action in enumerate(space.actions(number), int(space.first_choice[number])):
            reached = [numbers.get(after, -1) for after in game.support(state, action)]
            if min(reached, default=-1) < 0:
                raise ProblemError(
                    f"{name}.support({state!r}, {action!r}) must list some of its states."
                )
            moves += [(choice, after) for after in reached]
    choices, next_states = np.array(moves).T
    return Support.of(space, choices, next_states, *np.full((2, len(moves)), [[-np.inf], [np.inf]]))


class _Unlisted:
    """Plays rules that list no states, which may then be anything, as may their actions."""

    def __init__(self, game: Any) -> None:
        self._game = game
        self._named: dict[str, Hashable] = {}

    def reset(self, seed: int) -> object:
        self._rng, start = np.random.default_rng(seed), self._game.start
        self._state = copy.deepcopy(start() if callable(start) else start)
        if isinstance(self._state, Mapping):
            states, chances = zip(*self._state.items(), strict=True)
            self._state = states[self._rng.choice(len(states), p=chances)]
        return self._name()

    def step(self, action: object) -> tuple[object, float, bool, bool]:
        self._state, reward = self._game.sample(self._state, action, self._rng)
        return self._name(), reward, self.legal_actions() == [], False

    def legal_actions(self) -> list[Hashable] | None:
        legal = self._game.actions(self._state) if hasattr(self._game, "actions") else None
        return None if legal is None else list(legal)

    def observation(self) -> object:
        return self._state

    def player(self) -> int:
        return _owner(self._game, self._state) if self.legal_actions() != [] else MAX

    def check_name(self) -> None:
        """Asked of each state that is to be counted, which must then have a name of its own."""
        name, state = type(self._game).__name__, plain_name(self._state)
        _check_comparable(name, state)
        text = str(plain_name(self._name()))
        if text not in self._named:
            self._named[text] = copy.deepcopy(state)  # `sample` may change it in place
        if self._named[text] != state:
            raise ProblemError(f"Two states are both called {text!r}. Tell them apart in `label`.")

    def _name(self) -> object:
        return str(self._game.label(self._state)) if hasattr(self._game, "label") else self._state


def _numbered_states(game: Any, name: str, max_states: int) -> dict[Hashable, int]:
    listed = list(islice(game.states() if callable(game.states) else game.states, max_states + 1))
    if len(listed) > max_states:
        raise TooLargeError(f"Too large: {name} has over {max_states:,} states. {how_to_shrink()}")
    return {state: number for number, state in enumerate(dict.fromkeys(listed))}


def _space(rules: Rules, states: Sequence[Hashable]) -> Space:
    positions: dict[Hashable, int] = {}
    owner, counts, action = [], [], list[int]()
    for number, state in enumerate(states):
        actions = listed_actions(rules, state)
        owner.append(rules.owner(state) if actions else MAX)
        counts.append(len(actions))
        action += sorted(positions.setdefault(each, len(positions)) for each in actions)
        if number % 10_000 == 0:
            require_table(len(states), len(action) * len(states) / (number + 1_000))
    if not action:
        raise ProblemError(f"No state of {rules.name} has an action. Give some state one.")
    labels = {state: str(rules.label(state)) for state in states}
    unique_names(rules, "state", labels)
    unique_names(rules, "action", {each: str(each) for each in positions})
    arrays = np.array(owner, np.int8), offsets(np.array(counts)), np.array(action, np.int32)
    return Space(*arrays, list(labels.values()), list(positions), own_states=states)
