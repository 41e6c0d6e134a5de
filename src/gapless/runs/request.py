"""`Request`: every option that can change a run's results, such as the algorithm and the seed.

Options that only say where the run is played, such as the number of workers, are in `Resources`.
"""

import json
from dataclasses import dataclass
from typing import Any, Literal

from pydantic import Field, field_validator, model_validator

from gapless._base.options import option
from gapless._base.settings import Settings
from gapless.certificates.certificate import Width
from gapless.certificates.refutation import assumed
from gapless.learners.base import DEFAULT, Preset, RunPlan
from gapless.model.naming import name_of
from gapless.model.objective import BoundedTotal, Discounted, Horizon, Learnable

UNLIMITED = 2**62
MOST_AGENTS = 100_000
DEFAULT_EPISODES = 10_000
DEFAULT_STEPS = 1_000_000  # under discounting
EPISODE_CAP = 10**8  # where a run with a target width gives up
STEP_CAP = 10**9


@dataclass(frozen=True)
class Stopping:
    """A run ends at whichever of these comes first."""

    episodes: int = UNLIMITED
    steps: int = UNLIMITED
    width: Width | None = None  # of the certificate

    @property
    def axis(self) -> str:
        """The total by which the run is measured."""
        return "steps" if self.episodes == UNLIMITED else "episodes"

    @property
    def limit(self) -> int:
        return min(self.episodes, self.steps)


class Request(Settings):
    """The checked options of one run. `gapless.learn` describes each."""

    algorithm: Any = DEFAULT
    preset: Preset = "practical"
    settings: dict[str, Any] = Field(default_factory=dict)
    episodes: int | None = Field(None, gt=0, lt=UNLIMITED)
    steps: int | None = Field(None, gt=0, lt=UNLIMITED)
    until_width: float | str | None = None
    confidence: float = Field(0.95, gt=0, lt=1)
    regret: Literal["auto", "exact", "gaps", "duality"] = "auto"
    opponent: Any = None
    agents: int = Field(1, gt=0, le=MOST_AGENTS)
    seed: int = Field(0, ge=0, lt=2**63)
    audit: int | None = Field(None, gt=0, lt=UNLIMITED)
    known_support: bool = False
    generative: bool = False
    assume: frozenset[str] = frozenset()  # changes no move, so a run may be resumed with another

    @field_validator("assume", mode="before")
    @classmethod
    def _are_assumptions(cls, given: object) -> frozenset[str]:
        return assumed(given)

    @field_validator("until_width")
    @classmethod
    def _is_a_width(cls, given: float | str | None) -> float | str | None:
        if given is None:
            return None
        width = Width.of(given)
        return str(width) if width.relative else width.size

    @model_validator(mode="after")
    def _has_one_budget(self) -> "Request":
        if self.episodes is not None and self.steps is not None:
            raise ValueError("Give a number of episodes or of steps, not both")
        if self.audit is not None and self.until_width is not None:
            raise ValueError(
                f"{option('until_width')} chooses its own audit. Leave out one of the two"
            )
        return self

    def stopping(self, objective: Learnable) -> Stopping:
        width = None if self.until_width is None else Width.of(self.until_width)
        if isinstance(objective, BoundedTotal):  # whose episodes may last for ages
            episodes = self.episodes or (EPISODE_CAP if width else DEFAULT_EPISODES)
            return Stopping(episodes, STEP_CAP, width)
        if self.episodes or self.steps:
            return Stopping(self.episodes or UNLIMITED, self.steps or UNLIMITED, width)
        match objective:
            case Horizon():
                return Stopping(episodes=EPISODE_CAP if width else DEFAULT_EPISODES, width=width)
            case Discounted():
                return Stopping(steps=STEP_CAP if width else DEFAULT_STEPS, width=width)

    def plan(self, objective: Learnable) -> RunPlan:
        end, length = self.stopping(objective), objective.typical_length
        episodes = min(end.episodes, -(-end.steps // length))
        steps = min(end.steps, end.episodes * length)
        run = self.seed, self.confidence, bool(end.width)
        return RunPlan(self.preset, episodes, steps, *run)

    def described(self) -> dict[str, Any]:
        """This request as JSON, with code known by its name and a policy by a hash."""
        named = {"algorithm": name_of(self.algorithm), "opponent": name_of(self.opponent)}
        settings = {name: name_of(value) for name, value in self.settings.items()}
        own = {name: value for name, value in self if name != "assume"}
        return {**own, **named, "settings": settings}


def names_object(named: Any) -> bool:
    """Whether a result of `name_of` holds a name or a hash, from which no value can be rebuilt."""
    if isinstance(named, list | dict):
        return any(map(names_object, named.values() if isinstance(named, dict) else named))
    return isinstance(named, str) and named.startswith(("py:", "ndarray ", "Policy "))


def plain(value: Any) -> Any:
    """`value` as strict JSON would give it back, with objects and infinities as text."""
    return json.loads(json.dumps(value, default=name_of, skipkeys=True), parse_constant=str)
