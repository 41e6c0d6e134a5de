"""`Agent`: a learner that users step through a loop of their own, with `act` and `observe`."""

import math
import os
from collections.abc import Hashable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from gapless._base.arrays import Floats
from gapless._base.errors import ProblemError, StorageError
from gapless._base.options import option
from gapless._base.settings import checked
from gapless._base.storage import write_bytes
from gapless._base.streams import Purpose, generator
from gapless.certificates.certificate import USER, Certificate
from gapless.certificates.evidence import Evidence
from gapless.certificates.refutation import assumed
from gapless.certificates.tabular import certificate_from_counts
from gapless.certificates.trail import with_bases
from gapless.learners.base import Preset, Seen
from gapless.model.models import Tabular
from gapless.model.problem import Problem, require_problem
from gapless.model.space import MIN
from gapless.model.turns import Turn, as_turn
from gapless.policies.functions import find_rank
from gapless.runs.build import make_learner, relied_on
from gapless.runs.checkpoints import CHECKPOINT, as_saved, check_same, identity
from gapless.runs.request import Request, names_object
from gapless.simulation.resources import Resources
from gapless.simulation.rollouts import Name

_STEPS_RESERVED = 1024
_AS_A_TURN = "Give it as gapless.plugin.Turn(state, actions), and in a game add player=1 or -1."
_LIST_IT = "Give the move some probability in the table."


class Agent:
    """A learner for your own loop: call `act` and `observe` for each move, then `end_episode`.

    Make one with `gapless.agent`. States and actions go by the problem's own names. Steps count
    from 0, and are always 0 under discounting. `observe` takes any legal move, and not only the
    agent's own choice. `q_bounds(step, state)` estimates each of `actions(step, state)`.
    Where states have no list and lie in no Box, give each as a `gapless.plugin.Turn`, unless it
    shows its own legal actions and mover.
    """

    def __init__(self, problem: Problem, request: Request) -> None:
        self._request, self._identity = request, identity(require_problem(problem), {})
        problem = problem.for_learning()
        self._prior = relied_on(problem, request.known_support)
        self._learner = make_learner(problem, request, Resources())
        self._evidence = Evidence(self._prior, "The environment", self._learner.prior.reward_range)
        self._rng = generator(request.seed, Purpose.EXPLORATION)
        self._room, self._in_episode = 0, False
        self._model, self._last_seen, self._is_game = problem.model, None, problem.is_game
        self._unlisted: str | None = None
        self._hidden = problem.unseen_part() if problem.hidden else None

    @property
    def settings(self) -> dict[str, Any]:
        """The algorithm's settings, with the preset's values filled in."""
        return dict(self._learner.settings)

    @property
    def policy(self) -> Any:
        """The current greedy policy."""
        return self._learner.policy()

    def actions(self, step: int, state: Name) -> Sequence[Hashable]:
        """The available actions, in the order of `q_bounds`."""
        return self._learner.actions(self._see(step, state))

    def act(self, step: int, state: Name) -> Hashable:
        """The action that the learner plays in this state."""
        seen = self._see_acting(step, state)
        return self._learner.actions(seen)[self._learner.act(int(step), seen, self._rng)]

    def observe(
        self,
        step: int,
        state: Name,
        action: Name,
        reward: float,
        next_state: Name,
        terminated: bool = False,
    ) -> None:
        """Learn from a move, which may be any legal one, and not only the one that `act` chose.

        Pass `terminated=True` if the episode ended and `next_state` alone does not show that.
        """
        seen = self._see_acting(step, state)
        legal = self._learner.actions(seen)
        if (rank := find_rank(action, legal)) is None:
            raise ProblemError(
                f"Action {action!r} is not available in state {state!r}. "
                f"Its actions are: {', '.join(map(str, legal[:20]))}."
            )
        next_seen = self._see(step + 1 if self._prior.horizon else 0, next_state, terminated)
        self._check_listed(seen, rank, next_seen)
        reward = _number(reward)
        listed, begins = self._prior.nodes is not None, not self._in_episode and step == 0
        if begins or not listed or seen != self._last_seen:
            self._evidence.begin(seen if begins and listed else None)
        self._in_episode, self._last_seen = True, None
        if listed:
            reward = self._evidence.add(int(step), seen, rank, reward, next_seen)
        else:
            reward = self._evidence.check(int(step), reward, terminated)
        self._use_room()
        self._learner.observe(int(step), seen, rank, reward, next_seen)
        self._last_seen = next_seen

    def end_episode(self) -> None:
        """Say that the episode is over. Many learners update their policy only now."""
        self._use_room()
        self._learner.end_episode()
        self._in_episode, self._last_seen = False, None

    def q_bounds(self, step: int, state: Name) -> tuple[Floats | None, Floats]:
        """The learner's lower and upper estimates of Q for each action. The lower may be None."""
        return self._learner.q_bounds(int(step), self._see_acting(step, state))

    def certificate(self, confidence: float = 0.95, assume: object = None) -> Certificate:
        """Bounds on V* from the moves so far, with a policy that earns at least the lower one.

        It is refused if the moves refute an assumption that is not in `assume`, as in `learn`.
        """
        if self._hidden is not None:
            raise ProblemError(self._hidden)
        space = self._prior.finite_nodes(USER).space
        self._prior.ranges(USER)
        if self._unlisted is not None:
            raise ProblemError(f"{self._unlisted}, so its ranges cannot be relied on. {_LIST_IT}")
        if refuted := self._evidence.trail.refutation(space, assumed(assume)):
            raise ProblemError(
                f"There is no certificate, as the problem's moves show that {refuted[1]}"
            )
        found = certificate_from_counts(self._evidence, confidence)
        return replace(found, assumptions=with_bases(found.assumptions, assumed(assume)))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write all that the agent has learned, atomically. `gapless.load_agent` reads it."""
        learned = self._learner.saved()
        if learned is None:
            raise StorageError(f"{self._learner.name} has no `save` method, so it cannot be saved.")
        header = {
            **self._identity,
            "agent": self._request.described(),
            "rng": self._rng.bit_generator.state,
            "in_episode": self._in_episode,
            "unlisted": self._unlisted,
        }
        write_bytes(Path(path), CHECKPOINT.encode(header, {**learned, **self._evidence.saved()}))

    def _see(self, step: int, state: Name, terminated: bool = False) -> Seen:
        last = self._prior.horizon or 0
        if not isinstance(step, int | np.integer) or not 0 <= step <= last:
            raise ProblemError(
                f"Step {step!r} is out of range. Steps count from 0 up to the horizon, "
                "and are always 0 under discounting."
            )
        if self._prior.states is None:
            state = Turn(state, ()) if terminated else self._turn(state)
        return self._learner.see(int(step), state, terminated)

    def _turn(self, state: Name) -> Turn:
        turn = as_turn(state, None, self._is_game, _AS_A_TURN)
        if turn.player == MIN and not self._is_game:
            raise ProblemError("This problem has one player, so it is never min's turn.")
        return replace(turn, actions=tuple(turn.actions))

    def _see_acting(self, step: int, state: Name) -> Seen:
        seen = self._see(step, state)
        if not self._learner.actions(seen):
            raise ProblemError(f"The episode is over in state {state!r} at step {step}.")
        return seen

    def _check_listed(self, seen: Seen, rank: int, next_seen: Seen) -> None:
        """A move that the table lacks voids the certificate, and may not fit the learner."""
        nodes = self._prior.nodes
        if nodes is None or not isinstance(self._model, Tabular):
            return
        state, after = int(nodes.state[seen]), int(nodes.state[next_seen])
        if self._model.support.find(int(nodes.layout.first_choice[seen]) + rank, after) >= 0:
            return
        name, action = nodes.space.state_name, nodes.space.actions(state)[rank]
        move = f"from {name(state)!r} by {action!r} to {name(after)!r}"
        fault = f"The problem's table has no move {move}"
        # Counts are pooled, so the move must lead to a node at whatever step it is made.
        steps = nodes.step[(nodes.state == state) & (nodes.action_counts > 0)]
        if np.any(nodes.at(steps + nodes.layout.stride, np.array(after)) < 0):
            raise ProblemError(f"{fault}. {_LIST_IT}")
        self._unlisted = fault

    def _use_room(self) -> None:
        if self._room == 0:
            self._learner.reserve(_STEPS_RESERVED)
            self._room = _STEPS_RESERVED
        self._room -= 1


def agent(
    algorithm: Any,
    problem: Problem,
    *,
    preset: Preset = "practical",
    episodes: int | None = None,
    steps: int | None = None,
    seed: int = 0,
    known_support: bool = False,
    **settings: Any,
) -> Agent:
    """Make an `Agent`, a learner for your own loop. The arguments are those of `learn`.

    `episodes` or `steps` stops nothing here. It is the length that exploration bonuses plan for.
    """
    values = {"algorithm": algorithm, "preset": preset, "settings": settings, "seed": seed}
    values["known_support"] = known_support
    return Agent(
        problem, checked(Request, {**values, "episodes": episodes, "steps": steps}, "option")
    )


def load_agent(path: str | os.PathLike[str], problem: Problem, **objects: Any) -> Agent:
    """Read an agent that `Agent.save` wrote for this problem.

    A file holds no code and imports none. So give again, as keywords, an `algorithm` of your own
    and any setting that was an array or a function.
    """
    path = Path(path)
    with CHECKPOINT.opened(path) as (header, arrays):
        check_same(header, identity(require_problem(problem), {}), path)
    if "agent" not in header:
        raise StorageError(
            f"{path} is the checkpoint of a run. Resume it with {option('resume', True)}."
        )
    saved = header["agent"]
    for name, value in {"algorithm": saved["algorithm"], **saved["settings"]}.items():
        if names_object(value) and name not in objects:
            raise StorageError(f"{path} was saved with {name} = {value}. Pass it as {name}=….")
    algorithm = objects.pop("algorithm", saved["algorithm"])
    values = {**saved, "algorithm": algorithm, "settings": {**saved["settings"], **objects}}
    loaded = Agent(problem, as_saved(checked(Request, values, "saved option"), arrays))

    with CHECKPOINT.damage(path):
        loaded._learner.restore(arrays)
        loaded._evidence.restore(arrays)
        loaded._rng.bit_generator.state, loaded._in_episode = header["rng"], header["in_episode"]
        loaded._unlisted = header["unlisted"]
    return loaded


def _number(reward: Any) -> float:
    try:
        if math.isfinite(reward):
            return float(reward)
    except TypeError:
        pass
    raise ProblemError(f"A reward must be a finite number. Got {reward!r}.")
