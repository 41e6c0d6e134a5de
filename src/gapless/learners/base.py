"""The interface of a learning algorithm: the class `Learner`, and the functions that it registers.

All that an algorithm learns is kept in its *memory*, a NamedTuple of arrays. It registers its own
`act`, `observe` and `end_episode` for that type, and both the compiled loops and the Python loop
call them. On a finite problem a `state` is a *node*, the number of a (step, state) pair, and an
`action` is a *rank*, a position among the actions that are available there.
"""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from importlib import import_module
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np

from gapless._base.archives import changing_arrays, restored
from gapless._base.arrays import Arrays, Floats, Ints
from gapless._base.compiled import entry, generic
from gapless._base.errors import ProblemError, SettingError, unknown
from gapless._base.settings import Settings
from gapless.certificates.evidence import Evidence
from gapless.model.nodes import Layout, Nodes, acting_layers, action_count
from gapless.model.policy import Policy
from gapless.model.prior import PriorKnowledge, ValueRange

# What `observe` and `end_episode` return, so that a meter re-evaluates no more than it must.
UNCHANGED = 0
LOCAL = 1  # the policy may differ at the states of this episode (under discounting, this step)
GLOBAL = 3  # it may differ anywhere; LOCAL | GLOBAL is GLOBAL
DEFAULT = "kl-vi"
# The first line of a class's docstring is what `gapless list` shows.
ALGORITHMS = {
    "kl-vi": "kl_vi:KlVi",
    "nash-q": "nash_q:NashQ",
    "nash-q-discounted": "nash_q_discounted:NashQDiscounted",
    "nash-lsvi": "linear.nash_lsvi:NashLsvi",
    "lsvi-ucb": "linear.nash_lsvi:LsviUcb",
    "lsvi-independent": "linear.independent:LsviIndependent",
    "lsvi-ucb++": "linear.lsvi_ucb_pp:LsviUcbPlusPlus",
    "cert-lsvi-ucb": "linear.cert_lsvi_ucb:CertLsviUcb",
    "rlsvi": "linear.rlsvi:Rlsvi",
    "lsvi-phe": "linear.lsvi_phe:LsviPhe",
    "ucrl-vtr": "linear.ucrl_vtr:UcrlVtr",
    "ucbvi": "ucbvi:Ucbvi",
    "mvp": "mvp:Mvp",
    "ucb-advantage": "ucb_advantage:UcbAdvantage",
    "psrl": "psrl:Psrl",
    "q-learning": "q_learning:QLearning",
    "random": "uniform:Uniform",
}


Memory = tuple[object, ...]  # a NamedTuple of arrays, numbers and other such records

Seen = Any  # a state as a learner takes it: a node, or a `Sight` where states are not listed


@generic
def act(memory: Memory, step: int, state: Seen) -> int:
    """Return the greedy action. This must not change what the learner knows or will do."""
    raise NotImplementedError


@generic
def observe(
    memory: Memory, step: int, state: Seen, action: int, reward: float, next_state: Seen
) -> int:
    """Learn from a move, and return how the policy changed: UNCHANGED, LOCAL or GLOBAL.

    With a horizon, the policy at later steps must stay as it is until `end_episode`.
    """
    return UNCHANGED


@generic
def end_episode(memory: Memory) -> int:
    """Finish learning from an episode, and return how the policy changed, as `observe` does."""
    return UNCHANGED


@generic
def is_spent(memory: Memory, state: Seen) -> bool:
    """Whether the policy can be paid no more from here, so that an episode may as well end."""
    return False


@generic
def exploration(memory: Memory) -> float:
    """The chance of a random move in place of the greedy one. Report a change to it as GLOBAL."""
    return 0.0


@entry
def call_act(memory: Memory, step: int, state: Seen) -> int:
    return act(memory, step, state)


@entry
def call_observe(
    memory: Memory, step: int, state: Seen, action: int, reward: float, next_state: Seen
) -> int:
    return observe(memory, step, state, action, reward, next_state)


@entry
def call_end_episode(memory: Memory) -> int:
    return end_episode(memory)


Preset = Literal["practical", "paper"]
Bracket = tuple[float | None, float | None]


@dataclass(frozen=True)
class RunPlan:
    """What a learner is told about the run ahead."""

    preset: Preset
    episodes: int
    steps: int
    seed: int
    confidence: float = 0.95
    certifying: bool = False  # the run stops at a certified width, so regret matters less
    # The shares of δ of the one-dimensional and the uniform sets, where both will certify the run.
    deltas: tuple[float, float] | None = None
    granted: Mapping[str, Any] = field(default_factory=dict)  # see `Learner.grants`


class Told(NamedTuple):
    pools_steps: bool | None  # None where it is not known, or there is only one kind of step
    ranges: Literal["values", "rewards"]  # each step's value range, or the reward range alone
    features: str | None
    granted: tuple[str, ...]  # see `Learner.grants`


class Learner:
    """The base class of a compiled algorithm.

    Write `build`, and register `act` and `observe` for the type of memory that it returns. The
    class attributes declare which problems the algorithm can take.
    """

    settings_type: ClassVar[type[Settings]] = Settings
    episodic: ClassVar[bool] = True
    discounted: ClassVar[bool] = False
    self_play: ClassVar[bool] = True  # False if it controls max only, and needs an opponent
    plays_games: ClassVar[bool] = True
    compiled: ClassVar[bool] = True
    switches_rarely = False  # `build` may set it, where it depends on the settings
    # Whether a run returns the greedy policy, certified as it is, in place of the cautious one.
    generalises: ClassVar[bool] = False
    # Whether it learns only by `absorb`, which is then called at each point of the curve.
    plans_in_batches: ClassVar[bool] = False
    # With several agents: whether the rest of a round is kept or discarded after a switch.
    after_switch: Literal["keep", "discard"] | None = None
    # Whether it takes any simulator with no list of states. It is shown each as a `Turn`, or in
    # a Box as a vector, and its policies are `TurnPolicy`s.
    takes_turns: ClassVar[bool] = False
    glimpsed_moves: ClassVar[int] = 0  # of random play that it is then shown, past a first state
    # Whether all steps share their data, where no setting `pool_steps` decides it.
    pooling: ClassVar[bool | None] = None

    memory: Any

    def __init__(self, name: str, prior: PriorKnowledge, plan: RunPlan, settings: Any) -> None:
        self.name, self.prior, self.plan = name, prior, plan
        self.settings: dict[str, Any] = {}  # as used, with the preset's values filled in
        self.notes: list[str] = []
        self._given = settings
        self._widens_range = False
        self.memory = self.build()

    @classmethod
    def grants(cls, preset: Preset, settings: Any) -> Sequence[str]:
        """Name the parts of the true model that its paper assumes known, such as the rewards."""
        return ()

    def build(self) -> Any:
        """Return the learner's initial memory: a NamedTuple of arrays and numbers."""
        raise NotImplementedError

    @classmethod
    def has_setting(cls, name: str) -> bool:
        return name in cls.settings_type.model_fields

    def setting(self, name: str, *, paper: Any, practical: Any) -> Any:
        """Return the user's value for a setting, or else the preset's, and record it as used."""
        value = getattr(self._given, name)
        if value is None:
            value = paper if self.plan.preset == "paper" else practical
        self.settings[name] = value
        return value

    def pools_steps(self, *, paper: bool, obstacle: str | None = None) -> bool:
        """The setting `pool_steps`. An `obstacle` is a reason why steps cannot share their data."""
        if self.prior.depends_on_step:
            obstacle = "the dynamics depend on the step"
        possible = obstacle is None
        pooled = self.setting("pool_steps", paper=paper and possible, practical=possible)
        if pooled and obstacle:
            raise SettingError(f"Steps cannot be pooled, since {obstacle}. Leave out pool_steps.")
        return pooled

    def told(self) -> Told:
        """What this learner was given to work with, so that a study can check for fairness."""
        pooled = self.settings.get("pool_steps", self.pooling)
        extras = [name for name, granted in self.plan.granted.items() if granted is not None]
        return Told(
            pooled if self.prior.horizon not in (None, 1) else None,
            "rewards" if self._widens_range else "values",
            self.settings.get("features"),
            tuple(extras),
        )

    @property
    def nodes(self) -> Nodes:
        return self.prior.finite_nodes(self.name)

    def value_range(self) -> tuple[ValueRange, float]:
        """The range of returns at each step, and the scale that makes rewards span about 1."""
        rewards, values = self.prior.ranges(self.name)
        if self.plan.preset == "paper":
            self._widens_range = True
            widest = ValueRange.of_rewards(rewards, self.prior.objective)
            values = ValueRange(*(np.full_like(ends, ends[0]) for ends in widest))
        moves = self.prior.objective.effective_horizon
        return values, float(np.max(values.top - values.bottom) / moves) or 1.0

    def reserve(self, steps: int) -> None:
        """Make room for so many more steps, since compiled code cannot allocate."""

    def absorb(self, evidence: Evidence) -> None:
        """Catch up from the counts of all moves, an audit's too. By default this does nothing."""

    def rebuilt(self, prior: PriorKnowledge) -> "Learner":
        """The same algorithm with nothing learned, for a list of states that has grown."""
        learner = type(self)(self.name, prior, self.plan, self._given)
        learner.notes = self.notes
        return learner

    def succeed(self, earlier: "Learner", evidence: Evidence) -> None:
        """Go on from the learner that this one was `rebuilt` from, with all moves so far."""

    def see(self, step: int, state: Any, terminated: bool = False) -> Seen:
        """A state as the user names it, in the form that `act` and `observe` take."""
        space = self.nodes.space
        found = space.find_state(step, state)
        if terminated and not space.terminal[found]:
            if space.end is not None:
                found = space.end
            elif step != self.prior.horizon:
                raise ProblemError(f"The episode ended in state {state!r}, which is not terminal.")
        return self.nodes.find_state(step, found)

    def actions(self, seen: Seen) -> Sequence[Hashable]:
        """The names of the actions, by rank. There are none where the episode is over."""
        nodes = self.nodes
        return nodes.space.actions(int(nodes.state[seen])) if nodes.action_counts[seen] else ()

    def warm_up(self, seen: Seen) -> None:
        """Compile what the Python loop will call, without calling it."""
        if self.compiled:
            self.reserve(1)
            call_act.compile(self.memory, 0, seen)
            call_observe.compile(self.memory, 0, seen, 0, 0.0, seen)
            call_end_episode.compile(self.memory)

    def act(self, step: int, seen: Seen, rng: np.random.Generator) -> int:
        chance = exploration(self.memory)
        if chance > 0 and rng.random() < chance:
            return int(rng.integers(len(self.actions(seen))))
        return call_act(self.memory, step, seen)

    def observe(self, step: int, seen: Seen, action: int, reward: float, next_seen: Seen) -> int:
        return call_observe(self.memory, step, seen, action, reward, next_seen)

    def end_episode(self) -> int:
        return call_end_episode(self.memory)

    def q_bounds(self, step: int, seen: Seen) -> tuple[Floats | None, Floats]:
        """The lower and upper Q of each action, as the next episode would use them."""
        raise ProblemError(f"{self.name} keeps no Q values.")

    def value_bracket(self, seen: Seen) -> Bracket:
        """The learner's own lower and upper estimates of a start state's value."""
        return None, None

    def policy(self) -> Any:
        """The greedy policy, callable as `policy(step, state)`."""
        play = np.zeros(len(self.nodes), np.int64)
        tabulate(self.memory, self.nodes.layout, play)
        return Policy(self.nodes, play)

    def own_policy(self) -> Any:
        """The policy that a run reports as the learner's own. By default, the greedy one."""
        return self.policy()

    def behaviour(self) -> Any:
        """The policy that the next episode would follow, exploration included."""
        greedy, chance = self.policy(), exploration(self.memory)
        if chance == 0:
            return greedy
        nodes = self.nodes
        weight = chance / nodes.action_counts[nodes.slot_nodes()]
        weight[(nodes.first_slot[:-1] + greedy.play)[nodes.action_counts > 0]] += 1 - chance
        return Policy.from_weights(nodes, weight)

    def mixture(self) -> Any:
        """The mixture of past policies that the algorithm's theory returns, if it has one."""
        return None

    def table_features(self) -> tuple[Ints, Floats] | None:
        """Each choice's block and features, so that a run can report how well they fit."""
        return None

    def saved(self) -> Arrays | None:
        """All that has been learned, or None if this learner cannot be saved."""
        return changing_arrays(self.memory, "learner")

    def restore(self, saved: Arrays) -> None:
        self.memory = restored(self.memory, "learner", saved)


@entry
def tabulate(memory: Memory, layout: Layout, play: Ints) -> None:
    for step in range(acting_layers(layout)):
        for node in range(layout.first_node[step], layout.first_node[step + 1]):
            if action_count(layout, node) > 0:
                play[node] = act(memory, step, node)


def find_learner(name: str) -> type[Learner]:
    if name not in ALGORITHMS:
        raise SettingError(unknown("algorithm", name, ALGORITHMS) + " Or give py:module:Class.")
    module, learner = ALGORITHMS[name].split(":")
    return getattr(import_module(f"gapless.learners.{module}"), learner)
