"""A study as it is written, in TOML or as a dict, and the variants that its lists spread into."""

import itertools
import math
import os
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Generic, Literal, TypeVar

from pydantic import Field, StrictBool, StrictInt, field_validator, model_validator

from gapless._base.errors import GaplessError, SettingError, StorageError, unknown
from gapless._base.limits import require_at_most
from gapless._base.settings import Settings, checked
from gapless.model.naming import name_of
from gapless.model.problem import Problem
from gapless.runs.request import Request

MOST_PROBLEMS = 200  # each gets figures of its own
MOST_ALGORITHMS = 1_000
MOST_RUNS = 50_000
SMALLER_STUDY = "Every list multiplies the size. Shorten some, or split the study."
_PAIRS = ("reward_range", "value_range", "means")  # options whose one value is a list

Keywords = dict[str, object]
# What algorithms can be compared by.
Figure = Literal[
    "regret", "gap_sum", "recent_return", "greedy_value", "greedy_exploitability",
    "certificate_width", "episodes", "steps", "switches", "rounds", "seconds",
]  # fmt: skip


class RunOptions(Settings):
    """Options of `learn`, or lists of them, which `Request` checks."""

    preset: object = None
    episodes: object = None
    steps: object = None
    until_width: object = None
    audit: object = None
    known_support: object = None
    confidence: object = None
    regret: object = None
    opponent: object = None
    agents: object = None

    def run_options(self) -> Keywords:
        values = {name: getattr(self, name) for name in RunOptions.model_fields}
        return {name: value for name, value in values.items() if value is not None}


class Entry(RunOptions):
    name: object
    label: str | None = Field(None, min_length=1)
    tex: str | None = Field(None, min_length=1)  # the label in LaTeX tables, which is not escaped


class ProblemEntry(Entry):
    horizon: object = None
    discount: object = None
    average: object = None  # taken, so that it is refused by name
    start: object = None
    options: Keywords = Field(default_factory=dict)
    family: StrictBool | None = None  # each seed of the study draws a problem of its own

    @field_validator("options")
    @classmethod
    def _has_no_own_keys(cls, options: Keywords) -> Keywords:
        for name in options.keys() & {"horizon", "discount", "average", "start"}:
            raise ValueError(f"{name} does not belong in `options`. Move it beside `name`")
        return options


class SearchRange(Settings):
    """Of a setting to tune. Whole ends give whole values."""

    low: StrictInt | float
    high: StrictInt | float

    @model_validator(mode="after")
    def _rises(self) -> "SearchRange":
        if self.low >= self.high:
            raise ValueError("`low` must be below `high`")
        return self


class AlgorithmEntry(Entry):
    settings: Keywords = Field(default_factory=dict)
    only: list[str] | None = Field(None, min_length=1)  # problems, by label or else name
    tune: Keywords | None = Field(None, min_length=1)  # each setting's range, or its values

    def search_space(self) -> dict[str, SearchRange | list[object]]:
        space: dict[str, SearchRange | list[object]] = {}
        for name, written in (self.tune or {}).items():
            with at(f"tune.{name}"):
                if name in self.settings:
                    raise SettingError("It is in `settings` too. Either set it or tune it.")
                if isinstance(written, list):
                    space[name] = _choices(name, written)
                elif isinstance(written, Mapping):
                    space[name] = _group(SearchRange, written)
                else:
                    raise SettingError("Give a list of values, or { low = …, high = … }.")
        return space


class Tuning(RunOptions):
    budget: StrictInt = Field(8, gt=0, le=MOST_ALGORITHMS)  # the trials of each algorithm
    seeds: StrictInt = Field(3, gt=0)
    seed: StrictInt = Field(1_000_000, ge=0, lt=2**62)
    problems: list[object] | None = Field(None, min_length=1)


class Heading(RunOptions):
    title: str | None = None
    seeds: StrictInt = Field(10, gt=0)
    seed: StrictInt = Field(0, ge=0, lt=2**62)
    problems: list[object] = Field(min_length=1)
    algorithms: list[object] = Field(min_length=1)
    pool_steps: StrictBool | Literal["own"] | None = None
    tuning: Keywords | None = None
    sweep: str | list[str] | None = None
    baseline: str | None = None
    figure: Figure | None = None


@dataclass(frozen=True)
class Study:
    source: str  # what errors call it
    title: str
    folder: Path  # where its files and modules are
    heading: Heading
    problems: dict[str, ProblemEntry]  # by key, such as "problems[0]"
    algorithms: dict[str, AlgorithmEntry]
    tuning: "Study | None" = None  # the same algorithms, on the problems and seeds of tuning
    plan: Tuning | None = None  # in such a study, how it searches

    @property
    def seeds(self) -> range:
        return range(self.heading.seed, self.heading.seed + self.heading.seeds)

    @property
    def swept(self) -> list[str]:
        sweep = self.heading.sweep
        return [sweep] if isinstance(sweep, str) else list(dict.fromkeys(sweep or ()))


Group = TypeVar("Group", bound=Settings)
_MISPLACED: dict[type, str] = {
    ProblemEntry: " A problem's own options go in `options = { … }`.",
    AlgorithmEntry: " An algorithm's own settings go in `settings = { … }`.",
}


def read_study(study: str | os.PathLike[str] | Mapping[str, object]) -> Study:
    if isinstance(study, Mapping):
        return _study(study, "The study", "Study", Path.cwd())
    if not isinstance(study, str | os.PathLike):
        raise SettingError(f"A study is a TOML file or a dict. Got {study!r}.")
    path = Path(study)
    return _study(_read_toml(path), str(path), path.stem, path.parent.resolve())


@contextmanager
def at(place: str) -> Iterator[None]:
    """Put the place in the study before the message of any error."""
    try:
        yield
    except GaplessError as error:
        raise type(error)(f"{place}: {error}") from error


def _study(content: Mapping[str, object], source: str, title: str, folder: Path) -> Study:
    with at(source):
        heading = _group(Heading, content)
        problems = _entries(ProblemEntry, "problems", heading.problems)
        algorithms = _entries(AlgorithmEntry, "algorithms", heading.algorithms)
        study = Study(source, heading.title or title, folder, heading, problems, algorithms)
        return replace(study, tuning=_tuning_study(study))


def _tuning_study(study: Study) -> Study | None:
    tuned = {key: entry for key, entry in study.algorithms.items() if entry.tune}
    for key, entry in tuned.items():
        with at(key):
            entry.search_space()
    if not tuned:
        if study.heading.tuning is not None:
            raise SettingError("tuning: No algorithm has a `tune`, so there is nothing to tune.")
        return None
    with at("tuning"):
        tuning = _group(Tuning, study.heading.tuning or {})
        options = tuning.run_options()
        _check_run_options(options)
        if _size(options) > 1:
            raise SettingError("Give one value for each key. Lists of settings go in `tune`.")
    own = _entries(ProblemEntry, "tuning.problems", tuning.problems or [])
    seeds = {"seed": tuning.seed, "seeds": tuning.seeds}
    heading = study.heading.model_copy(update={**seeds, "sweep": None, "baseline": None})
    problems = own or study.problems
    return replace(study, heading=heading, problems=problems, algorithms=tuned, plan=tuning)


def _entries(kind: type[Group], section: str, written: list[object]) -> dict[str, Group]:
    """An entry is a table, or only a name."""
    entries = {}
    for place, entry in enumerate(written):
        with at(key := f"{section}[{place}]"):
            entries[key] = _group(kind, entry if isinstance(entry, Mapping) else {"name": entry})
    return entries


def _group(kind: type[Group], values: Mapping[str, object]) -> Group:
    for name in values:
        if name not in kind.model_fields:
            raise SettingError(unknown("key", name, kind.model_fields) + _MISPLACED.get(kind, ""))
    for name, field in kind.model_fields.items():
        if field.is_required() and name not in values:
            raise SettingError(f"The key `{name}` is missing. Add it.")
    return checked(kind, values, "key")


def _read_toml(path: Path) -> Keywords:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise StorageError(f"Cannot read {path}: {error.strerror}. Give a study's file.") from error
    except (tomllib.TOMLDecodeError, UnicodeDecodeError) as error:
        raise SettingError(f"{path} is not valid TOML in UTF-8: {error}. Correct it.") from error


Kind = TypeVar("Kind", ProblemEntry, AlgorithmEntry)


@dataclass(frozen=True)
class Variant(Generic[Kind]):
    """An entry of a study, with one value taken from each of its lists."""

    key: str  # the entry's
    entry: Kind
    told: Keywords  # the values that its label tells
    own: dict[str, Any]  # a problem's options, or an algorithm's settings
    run: Keywords  # the entry's run options
    shared: Keywords  # the heading's, which the entries' replace

    @property
    def name(self) -> str:
        """What to call the problem or algorithm, which in Python may be given as an object."""
        given = self.entry.name
        if isinstance(given, Problem):
            return given.name
        if isinstance(given, str | os.PathLike):
            return os.fspath(given)
        return getattr(given, "__name__", type(given).__name__)

    @property
    def label(self) -> str:
        return self.label_without()

    def label_without(self, *omitted: str) -> str:
        label = self.entry.label or self.name
        for name, value in self.told.items():
            label += "" if name in omitted else f" {name}={value_text(value)}"
        return label

    def with_own(self, values: Keywords, *, tell: bool = False) -> "Variant[Kind]":
        return replace(self, own=self.own | values, told=self.told | (values if tell else {}))

    @property
    def place(self) -> str:
        return f"{self.key} ({self.label})"


ProblemVariant = Variant[ProblemEntry]
AlgorithmVariant = Variant[AlgorithmEntry]


def variants(study: Study) -> tuple[list[ProblemVariant], list[AlgorithmVariant]]:
    """The problems and the algorithms. Lists in the heading multiply the algorithms."""
    shared = study.heading.run_options()
    _check_run_options(shared)
    # Count before any list is expanded, since a few short ones can make billions of runs.
    problems, algorithms = _count(study.problems), _size(shared) * _count(study.algorithms)
    require_at_most(problems, MOST_PROBLEMS, "variants of problems", SMALLER_STUDY)
    require_at_most(algorithms, MOST_ALGORITHMS, "variants of algorithms", SMALLER_STUDY)
    return _spread(study.problems, {}), _spread(study.algorithms, shared)


def _spread(entries: Mapping[str, Kind], shared: Keywords) -> list[Variant[Kind]]:
    by_label: dict[str, Variant[Kind]] = {}
    for key, entry in entries.items():
        with at(key):
            _check_run_options(entry.run_options())
            for variant in _variants_of(key, entry, shared):
                if (twin := by_label.setdefault(variant.label, variant)) is not variant:
                    raise SettingError(
                        f"{variant.label!r} is already in {twin.key}. "
                        "Remove the repeat, or give it a `label` of its own."
                    )
    return list(by_label.values())


def _variants_of(key: str, entry: Kind, shared: Keywords) -> Iterator[Variant[Kind]]:
    own, run = _own_values(entry), entry.run_options()
    inherited = {name: value for name, value in shared.items() if name not in run}
    groups = own, run, inherited
    for chosen in itertools.product(*map(_combinations, groups)):
        # A label tells what varies. Without the user's own, it also tells what the entry sets.
        told = {
            name: value
            for written, values in zip(groups, chosen, strict=True)
            for name, value in values.items()
            if len(_choices(name, written[name])) > 1
            or (entry.label is None and written is not inherited)
        }
        yield Variant(key, entry, told, *chosen)


def _own_values(entry: ProblemEntry | AlgorithmEntry) -> Keywords:
    if isinstance(entry, AlgorithmEntry):
        return entry.settings
    posing = {name: getattr(entry, name) for name in ("horizon", "discount", "average", "start")}
    return {**{name: value for name, value in posing.items() if value is not None}, **entry.options}


def _combinations(written: Keywords) -> Iterator[Keywords]:
    for chosen in itertools.product(*(_choices(name, value) for name, value in written.items())):
        yield dict(zip(written, chosen, strict=True))


def _choices(name: str, value: object) -> list[object]:
    if not isinstance(value, list):
        return [value]
    if not value:
        raise SettingError(f"{name} = [] leaves nothing to run. Give it a value, or leave it out.")
    return [value] if name in _PAIRS and not isinstance(value[0], list | tuple | str) else value


def value_text(value: object) -> str:
    if isinstance(value, bool):
        return str(value).lower()
    return str(name_of(value))


def _check_run_options(written: Keywords) -> None:
    """Each where it is written, even if something replaces it."""
    for name, value in written.items():
        for choice in _choices(name, value):
            checked(Request, {name: choice}, "key")


def check_runs(cells: int, seeds: int) -> None:
    remedy = f"It has {cells:,} combinations and {seeds:,} seeds. {SMALLER_STUDY}"
    require_at_most(cells * seeds, MOST_RUNS, "runs", remedy)


def _count(entries: Mapping[str, Kind]) -> int:
    total = 0
    for key, entry in entries.items():
        with at(key):
            total += _size(_own_values(entry)) * _size(entry.run_options())
    return total


def _size(written: Keywords) -> int:
    return math.prod(len(_choices(name, value)) for name, value in written.items())
