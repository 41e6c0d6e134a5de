"""The metrics that a user asks for: where each comes from, and which statistic of it is bounded.

service                   the mean of a metric of the harness, or of a key of `info`
rate(crashed)             the mean of one that lies between 0 and 1
quantile(wait, 0.9)       a quantile
worst(return, 0.1)        the mean of the worst tenth; or `lowest` or `highest`
cost.sum                  a key of `info` over an episode's moves; or `.last`, `.min` or `.max`
"""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from gapless._base.arrays import Range
from gapless._base.errors import SettingError, SimulatorError, unknown
from gapless._base.options import spells_flags
from gapless._base.settings import checked_range
from gapless._base.user_code import imported
from gapless.evaluation.trials import LABELS, MOVES, RETURN

_STATISTICS = "mean", "rate", "quantile", "worst", "lowest", "highest"
_CALL = re.compile(r"(\w+)\((.*?)(?:,([^,]*))?\)")
_COMPARISON = re.compile(r"(.+?)(>=|<=|≥|≤|>|<)(.+)")
_OVER_MOVES: dict[str, Callable[[list[Any]], Any]] = {
    "sum": math.fsum,
    "last": lambda values: values[-1],
    "min": min,
    "max": max,
}


@dataclass(frozen=True)
class Episode:
    """What a metric's function is given: the `seed`, whether it `terminated`, and four lists.

    They are `observations`, which has one entry more than the others, `actions`, `rewards`
    and `infos`.
    """

    seed: int
    observations: list[Any]
    actions: list[Any]
    rewards: list[float]
    infos: list[Mapping[str, Any]]
    terminated: bool  # it came to an ending of its own, and was not cut short


class Metric(NamedTuple):
    name: str
    source: str  # a column of the trials
    statistic: str = "mean"
    level: float = math.nan  # of a quantile, or the share that is averaged

    @property
    def is_mean(self) -> bool:
        return self.statistic in ("mean", "rate")

    @staticmethod
    def read(text: str, name: str | None = None) -> "Metric":
        if not (call := _CALL.fullmatch(text := text.strip())):
            return Metric(name or text, text)
        statistic = {"cvar": "worst"}.get(call[1].lower(), call[1].lower())
        if statistic not in _STATISTICS:
            raise SettingError(unknown("statistic", call[1], _STATISTICS))
        level, takes_level = _number(call[3] or ""), statistic not in ("mean", "rate")
        if (0 < level < 1) != takes_level or (call[3] and not takes_level):
            example = f"{statistic}({call[2]}{', 0.1' * takes_level})"
            between = ", with a level between 0 and 1" * takes_level
            raise SettingError(f"Cannot read the metric {text!r}. Write it as {example}{between}.")
        return Metric(name or text, call[2].strip(), statistic, level)


class Constraint(NamedTuple):
    text: str
    metric: Metric
    sign: int  # +1 if the metric must be at least the threshold, and -1 if at most
    threshold: float

    @staticmethod
    def read(text: str) -> "Constraint":
        parts = _COMPARISON.fullmatch(text.strip())
        if not parts or not math.isfinite(threshold := _number(parts[3])):
            raise SettingError(
                f"Cannot read the constraint {text!r}. Write it as 'service>=0.95' or "
                "'rate(crashed)<=0.01'. In a shell, keep the quotes."
            )
        sign = 1 if parts[2][0] in ">≥" else -1
        return Constraint(text.strip(), Metric.read(parts[1]), sign, threshold)


def read_constraints(given: object) -> list[Constraint]:
    """From one text or several, or from a dict such as {"service": ">=0.95"}."""
    if isinstance(given, Mapping):
        given = [f"{name}{demand}" for name, demand in given.items()]
    return [Constraint.read(str(text)) for text in _several(given)]


@dataclass(frozen=True)
class Wanted:
    """The metrics to bound, with the functions and the ranges that the user gave for them."""

    metrics: list[Metric] = field(default_factory=list)
    functions: dict[str, Callable[[Any], Any]] = field(default_factory=dict)
    ranges: dict[str, Range] = field(default_factory=dict)

    @staticmethod
    def read(given: object, ranges: object = None, more: Sequence[Metric] = ()) -> "Wanted":
        """`given` holds texts and functions, in a list or in a dict that names them."""
        wanted = Wanted(ranges=read_ranges(ranges))
        pairs = given.items() if isinstance(given, Mapping) else map(_named, _several(given))
        for name, what in pairs:
            what = imported(what)
            if callable(what):
                name = name or getattr(what, "__name__", "metric")
                if name in (*LABELS, RETURN, MOVES, *wanted.functions):
                    raise SettingError(f"The name {name!r} is taken. Give each metric its own.")
                wanted.functions[name], what = what, name
            wanted.metrics.append(Metric.read(str(what), name))
        wanted.metrics.extend(more)
        for metric in wanted.metrics:
            if metric.statistic == "rate":
                wanted.ranges.setdefault(metric.source, (0.0, 1.0))
        return wanted

    @property
    def sources(self) -> list[str]:
        return list(dict.fromkeys([*self.functions, *(each.source for each in self.metrics)]))


def read_ranges(given: object) -> dict[str, Range]:
    """From a dict, or from texts such as "service=0,1"."""
    pairs = given.items() if isinstance(given, Mapping) else map(_named, _several(given))
    ranges = {}
    for name, ends in pairs:
        if name is None:
            raise SettingError(f"Cannot read the range {ends!r}. Write it as service=0,1.")
        ranges[name] = checked_range(f"The range of {name}", ends)
    return {name: ends for name, ends in ranges.items() if ends is not None}


def range_option(metric: str = "NAME") -> str:
    """How to declare a metric's range."""
    return f"--range {metric}=LOW,HIGH" if spells_flags() else f"ranges={{{metric!r}: (LOW, HIGH)}}"


def from_infos(source: str, infos: Sequence[Mapping[str, Any]]) -> Any:
    """A key of `info` over an episode. With no suffix, its last value must say it all."""
    key, _, how = source.rpartition(".")
    key, how = (key, how) if how in _OVER_MOVES else (source, "")
    values = [as_value(f"info[{key!r}]", info[key]) for info in infos if key in info]
    if not values:
        known = dict.fromkeys([RETURN, MOVES, *(name for info in infos for name in info)])
        raise SimulatorError(
            f"An episode's `info` has no such key. {unknown('metric', key, known)} If only some "
            "episodes have it, give a function of the episode, which can read its `infos`."
        )
    if how:
        return _OVER_MOVES[how](values)
    if values[-1] != (any(values) if isinstance(values[-1], bool) else math.fsum(values)):
        raise SettingError(
            f"info[{key!r}] comes with several moves of an episode, so it can be read in several "
            f"ways. Write the metric as {key}.sum, {key}.last, {key}.min or {key}.max."
        )
    return values[-1]


def as_value(what: str, given: Any) -> float:
    """A finite number. True and False stay as they are, which shows that the range is 0 to 1."""
    try:
        value = given.item() if hasattr(given, "item") else given
        if not isinstance(value, str | bytes) and math.isfinite(value):
            return value if isinstance(value, bool) else float(value)
    except (TypeError, ValueError, RuntimeError):
        pass
    raise SimulatorError(f"{what} is {given!r:.80}, which is not a finite number.")


def _several(given: object) -> list[Any]:
    if given is None:
        return []
    return list(given) if isinstance(given, list | tuple | np.ndarray) else [given]


def _named(item: object) -> tuple[str | None, object]:
    name, equals, rest = item.partition("=") if isinstance(item, str) else ("", "", "")
    return (name.strip(), rest.strip()) if equals else (None, item)


def _number(text: str) -> float:
    try:
        return float(text.strip().removesuffix("%")) / (100 if text.strip().endswith("%") else 1)
    except ValueError:
        return math.nan
