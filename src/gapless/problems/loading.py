"""`load`, which turns a name, a file or an object into a problem, and checks its objective."""

import os
from collections.abc import Mapping
from dataclasses import replace
from importlib import import_module
from pathlib import Path
from typing import Any, get_type_hints

from gapless._base.errors import SettingError, unknown
from gapless._base.settings import Settings, checked
from gapless.model.models import Determinism
from gapless.model.problem import Problem
from gapless.problems.harness import is_vector_env, open_harness, takes_seeds

_TABLES = ".csv", ".tsv", ".txt", ".xlsx", ".xlsm", ".parquet", ".jsonl"
_MODELS = ".prism", ".pm", ".nm", ".smg", ".sm", ".ma", ".jani", ".drn"
# A builder takes one argument, `options`, whose annotation lists and checks them. The first
# line of its docstring is what `gapless list` shows.
BUILDERS = {
    "bandit": "classic:bandit",
    "riverswim": "classic:riverswim",
    "deep-sea": "classic:deep_sea",
    "tic-tac-toe": "classic:tic_tac_toe",
    "pig": "pig:pig",
    "icu-sepsis": "sepsis:icu_sepsis",
    "random-mdp": "generated:random_mdp",
    "random-game": "generated:random_game",
    "gap-mdp": "generated:gap_mdp",
    "gap-game": "generated:gap_game",
    "linear-mdp": "linear:linear_mdp",
    "linear-game": "linear:linear_game",
    "linear-lock": "linear:linear_lock",
    "linear-mixture-mdp": "linear:linear_mixture_mdp",
    "misspecified-linear-mdp": "misspecified:misspecified_linear_mdp",
    "continuous-linear-mdp": "linear:continuous_linear_mdp",
}


def load(
    source: Any,
    horizon: int | None = None,
    *,
    discount: float | None = None,
    average: bool = False,
    start: Any = None,
    reward_range: Any = None,
    value_range: Any = None,
    linear: bool | None = None,
    **options: Any,
) -> Problem:
    """Load a problem.

    Args:
        source: a built-in name, `gym:ID`, `pettingzoo:ID`, `openspiel:GAME`,
            `py:module:callable`, a file, a data frame that holds a transition table, an
            environment, or an object that holds the rules of a game.
        horizon: the moves in an episode. Alone, it keeps the problem's own discount.
        discount: above 0 and at most 1, where 1 means total reward. Alone, it drops the
            problem's own horizon.
        average: ask for the long-run reward for each move, in place of those two.
        start: a state, or a mapping of states to probabilities.
        reward_range: the least and greatest reward, where no table shows them.
        value_range: the least and greatest return from any step, if that is known to be
            narrower than the reward range implies.
        linear: True declares that rewards and transitions are linear in the features.
        options: the problem's own, as `gapless list` shows them. Any table, rules or environment
            takes `deterministic=True`, which declares that each move has one outcome.
    """
    if linear not in (None, True, False):
        raise SettingError(f"linear must be true or false. Got {linear!r}.")
    source = os.fspath(source) if isinstance(source, os.PathLike) else source
    is_total = horizon is None and discount in (None, 1) and not average
    problem = _open(source, start, options, is_total=is_total)
    declared = {"reward_range": reward_range, "value_range": value_range, "linear": linear}
    declared = {name: value for name, value in declared.items() if value is not None}
    problem = replace(problem, options={**problem.options, **options, **declared}, **declared)
    return problem.posed(horizon, discount, start, average=average)


def _open(source: Any, start: Any, options: dict[str, Any], *, is_total: bool) -> Problem:
    """The problem as its source gives it, perhaps with neither a horizon nor a discount."""
    if "deterministic" in options and _gives_a_table(source):
        own = {name: value for name, value in options.items() if name != "deterministic"}
        return _declared(_open(source, start, own, is_total=is_total), options["deterministic"])
    if isinstance(source, Problem):
        if options:
            raise SettingError(
                f"{source.name} is already built, so it cannot take {', '.join(options)}. "
                "Give options where it is first loaded."
            )
        return source
    if isinstance(source, str) and source.startswith("py:"):
        from gapless.problems.rules.python import call_named

        made, left = call_named(source, options)
        return _open(made, start, left, is_total=is_total)
    if takes_seeds(source) or is_vector_env(source):
        return open_harness(source, options)
    if isinstance(source, str) and source.startswith("openspiel:"):
        from gapless.problems.rules.openspiel import open_openspiel

        return open_openspiel(source, options)
    if _is_frame(source):
        return _open_table(source, start, options)
    if hasattr(source, "outcomes") or (
        (hasattr(source, "actions") or hasattr(source, "sample")) and not hasattr(source, "step")
    ):
        from gapless.problems.rules.python import open_rules

        return open_rules(source, options)
    if not isinstance(source, str) or source.startswith(("gym:", "pettingzoo:")):
        from gapless.problems.gym.opening import open_gym

        return open_gym(source, start, options)
    if source in BUILDERS:
        return build(source, options)
    if source.startswith("minari:"):
        raise SettingError(f"{source} is a log, not a problem. Give it to `gapless certify`.")
    if names_file(source):
        return replace(_open_file(Path(source), start, options, is_total=is_total), file=source)
    raise SettingError(
        unknown("problem", source, BUILDERS)
        + " Or give gym:ID, pettingzoo:ID, openspiel:GAME, py:module:callable or a file."
    )


def _gives_a_table(source: Any) -> bool:
    """Rules and environments may be simulators, and read what is declared of them themselves."""
    if isinstance(source, str):
        return not source.startswith(("py:", "gym:", "pettingzoo:"))
    return _is_frame(source) or (isinstance(source, Problem) and source.table is not None)


def _declared(problem: Problem, deterministic: object) -> Problem:
    given = checked(Determinism, {"deterministic": deterministic}, "option").deterministic
    if given and problem.table is None:
        raise SettingError(
            f"{problem.name} is {problem.model.kind}, which cannot be declared deterministic."
        )
    return replace(problem, deterministic=bool(given))


def names_file(source: str) -> bool:
    """Whether `source` looks like a path. No built-in name has a suffix or a folder."""
    return bool(Path(source).suffix) or Path(source).name != source


def _is_frame(source: object) -> bool:
    """By its class, as the rules of a game may have `columns` too, and a frame has `sample`."""
    return any(kind.__name__ in ("DataFrame", "LazyFrame") for kind in type(source).__mro__)


def _open_table(source: object, start: Any, options: Mapping[str, Any]) -> Problem:
    from gapless.problems.tables.transitions import TableOptions, read_table

    return read_table(source, start, checked(TableOptions, options, "table option"))


def _open_file(path: Path, start: Any, options: Mapping[str, Any], *, is_total: bool) -> Problem:
    suffix = path.suffix.lower()
    if suffix in _TABLES:
        return _open_table(path, start, options)
    if suffix == ".npz":
        from gapless.problems.tables.npz import ArrayOptions, read_npz

        return read_npz(path, checked(ArrayOptions, options, ".npz option"))
    if suffix in (".tra", ".pexp"):
        from gapless.problems.prism.exported import PrismOptions, read_prism

        chosen = checked(PrismOptions, options, "PRISM option")
        return read_prism(path, start, chosen, is_total=is_total)
    if suffix in _MODELS:
        from gapless.problems.prism.storm import StormOptions, read_model

        asked = checked(StormOptions, options, "model option")
        return read_model(path, start, asked, is_total=is_total)
    if suffix == ".efg":
        from gapless.problems.rules.enumeration import EnumerationOptions
        from gapless.problems.rules.gambit import read_efg

        return read_efg(path, checked(EnumerationOptions, options, ".efg option"))
    raise SettingError(
        f"Cannot tell what {path} holds. Give a transition table (.csv, .tsv, .xlsx, .parquet or "
        ".jsonl), arrays (.npz), a model (.prism, .pm, .nm, .jani or .drn), one that PRISM or "
        "Storm exported (.tra or .pexp), or a Gambit game (.efg)."
    )


def build(name: str, options: Mapping[str, Any]) -> Problem:
    return _builder(name)(checked(options_of(name), options, f"{name} option"))


def options_of(name: str) -> type[Settings]:
    return get_type_hints(_builder(name))["options"]


def summary_of(name: str) -> str:
    return _builder(name).__doc__.splitlines()[0]


def _builder(name: str) -> Any:
    module, function = BUILDERS[name].split(":")
    return getattr(import_module(f"gapless.problems.builtin.{module}"), function)
