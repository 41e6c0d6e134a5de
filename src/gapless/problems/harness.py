"""A problem whose episodes are played by the user's own code, or by a vector environment."""

import inspect
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from pydantic import PositiveInt, StrictBool

from gapless._base.errors import SettingError
from gapless._base.reach import home
from gapless._base.settings import Settings, checked, checked_range
from gapless.model.models import Harness
from gapless.model.networks import Predictor, starter
from gapless.model.objective import Horizon
from gapless.model.problem import Problem

_BATCH = 32


class HarnessOptions(Settings):
    binary: bool = False
    batched: StrictBool | PositiveInt = False
    same_draws: bool = False


def from_harness(
    run: Callable[..., Any],
    value_range: Any = None,
    binary: bool = False,
    batched: bool | int = False,
    same_draws: bool = False,
) -> Problem:
    """Make a problem of your own function for playing one episode, for `evaluate` and `select`.

    Args:
        run: called as `run(policy, seed)`, where a policy is any object. It returns a number, or a
            dict of metrics in which "return" decides, or else "cost". It may also be a vector
            environment of Gymnasium's, on which a policy acts on all observations at once.
        value_range: the least and greatest return, or a dict with a range for some metrics. Where
            none is given, outliers are clipped, and the answer says so.
        binary: each return is a success or a failure, as 1 or 0.
        batched: `run(policy, seeds)` takes a list of seeds, and returns a result for each, or a
            dict of arrays. A number is the most seeds in one call; True means 32.
        same_draws: random numbers that no seed changes are meant to be a part of the problem.

    Example:
        >>> import numpy as np
        >>> def run(chance, seed):
        ...     return np.random.default_rng(seed).random() < chance
        >>> problem = gapless.from_harness(run)
        >>> gapless.evaluate(problem, 0.8, baseline=0.3, until_decided=True).verdict
        'better'
    """
    own = checked(
        HarnessOptions,
        {"binary": binary, "batched": batched, "same_draws": same_draws},
        "harness option",
    )
    batch = _BATCH if own.batched is True else int(own.batched) or None
    named = getattr(run, "func", run)
    name = f"{home(named)}.{getattr(named, '__name__', type(run).__name__)}".removeprefix(
        "__main__."
    )
    if is_vector := is_vector_env(run):
        env: Any = run
        name, run, batch = getattr(env.spec, "id", name), _VectorRun(env), env.num_envs
    if not callable(run):
        raise SettingError(f"A harness is a function of a policy and a seed. Got {run!r:.80}.")
    given = value_range if isinstance(value_range, Mapping) else {"return": value_range}
    ranges = {
        key: ends for key in given if (ends := checked_range(f"The range of {key}", given[key]))
    }
    model = Harness(
        run, batch, own.binary, {key: ranges[key] for key in ranges.keys() - {"return"}}
    )
    options = {"binary": own.binary, "batch": batch, "ranges": sorted(model.ranges.items())}
    return Problem(
        name,
        model,
        Horizon(1),
        None,
        ranges.get("return"),
        options=options,
        same_draws=own.same_draws,
        is_played_itself=is_vector,
    )


def is_vector_env(source: object) -> bool:
    return any(kind.__name__ == "VectorEnv" for kind in type(source).__mro__)


def takes_seeds(source: Any) -> str | None:
    """The name of a function's second parameter, if that shows it to be a harness."""
    with suppress(TypeError, ValueError, IndexError):
        first, second = list(inspect.signature(source).parameters.values())[:2]
        if not isinstance(source, type) and first.default is first.empty:
            return second.name if second.name in ("seed", "seeds") else None
    return None


def open_harness(source: Any, options: Mapping[str, Any]) -> Problem:
    """A function, as `load` takes it. Options that are not a harness's own are passed on to it."""
    own = {key: value for key, value in options.items() if key in HarnessOptions.model_fields}
    own.setdefault("batched", takes_seeds(source) == "seeds")
    if rest := {key: value for key, value in options.items() if key not in own}:
        if is_vector_env(source):
            checked(HarnessOptions, rest, "harness option")
        source = partial(source, **rest)
    return from_harness(source, **own)


@dataclass(frozen=True)
class _VectorRun:
    """Plays the first episode of each of a vector environment's parts, which no reset can bias."""

    env: Any

    def __call__(self, policy: Any, seeds: list[int]) -> Any:
        from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv

        env, count = self.env, self.env.num_envs
        takes_list = isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv)
        padded = (seeds * count)[:count]
        seen, _ = env.reset(seed=padded if takes_list else seeds[0])
        act = _actor(policy, env, seeds[0])
        paid, moves, going = np.zeros(count), np.zeros(count, int), np.arange(count) < len(seeds)
        while going.any():
            seen, reward, ended, cut, _ = env.step(act(int(moves.max()), seen))
            paid += np.where(going, reward, 0.0)
            moves += going
            going &= ~(np.asarray(ended) | np.asarray(cut))
        return {"return": paid[: len(seeds)], "moves": moves[: len(seeds)]}


def _actor(policy: Any, env: Any, seed: int) -> Callable[[int, Any], Any]:
    if isinstance(policy, str) and policy == "random":
        env.action_space.seed(seed)
        return lambda step, seen: env.action_space.sample()
    if hasattr(policy, "predict"):
        return partial(Predictor(policy), count=env.num_envs)
    if reset := starter(policy):
        reset()
    return lambda step, seen: np.asarray(policy(step, seen))
