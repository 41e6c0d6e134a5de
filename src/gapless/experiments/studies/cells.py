"""A cell is one algorithm on one problem. Building them all finds a study's mistakes early."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from numbers import Real
from pathlib import Path
from statistics import fmean
from typing import TypeGuard, cast

from gapless._base.archives import changing_arrays
from gapless._base.errors import SettingError, unknown
from gapless._base.settings import checked
from gapless._base.user_code import PREFIX, search_folder
from gapless.experiments.studies.spec import (
    AlgorithmVariant,
    Keywords,
    ProblemVariant,
    Study,
    at,
    check_runs,
    variants,
)
from gapless.experiments.studies.trials import trials
from gapless.learners.base import Told
from gapless.learners.linear.feature_maps import FeatureSettings, feature_array
from gapless.policies.files import read_policy
from gapless.problems.loading import load, names_file
from gapless.runs.plan import learner_type
from gapless.runs.request import Request
from gapless.runs.run import curve_marks
from gapless.runs.runner import Job
from gapless.runs.truth import GroundTruth
from gapless.simulation.resources import Resources

_BUDGETS = {"episodes", "steps"}
_SCHEMES = (PREFIX, "gym:", "openspiel:")


@dataclass(frozen=True, eq=False)
class Cell:
    problem: ProblemVariant
    algorithm: AlgorithmVariant
    truth: GroundTruth
    request: Request  # for the first seed
    told: Told
    size: int  # the bytes of a fresh learner
    points: int  # the most that the curve of a run has
    family: Mapping[int, GroundTruth] = field(default_factory=dict)  # by seed, if each has its own

    def truth_of(self, seed: int) -> GroundTruth:
        return self.family.get(seed, self.truth)

    @property
    def optimal_value(self) -> float | None:
        """In a family, the mean over its problems."""
        values = [truth.optimal_value for truth in self.family.values() or [self.truth]]
        return None if None in values else fmean(cast(list[float], values))

    @property
    def unit(self) -> str:
        """What the length of a run is counted in."""
        return "episodes" if self.truth.problem.horizon else "steps"

    def job(self, seed: int, checkpoint: Path | None = None) -> Job:
        return Job(self.truth_of(seed), self.request.model_copy(update={"seed": seed}), checkpoint)


def checked_cells(study: Study, resources: Resources) -> list[Cell]:
    """Every cell, problem by problem, each known to start.

    An algorithm to tune has the settings of its first trial, and in tuning a cell for each trial.
    """
    search_folder(study.folder)
    with at(study.source):
        problems, algorithms = variants(study)
        if study.plan is None:
            of_tuning = variants(study.tuning)[0] if study.tuning else []
            for algorithm in algorithms:
                _check_names(algorithm, problems + of_tuning)
            _check_comparisons(study, problems, algorithms)
        algorithms = [trial for algorithm in algorithms for trial in _trials(study, algorithm)]
        pairs = {p.label: [a for a in algorithms if _is_meant_for(a, p)] for p in problems}
        if study.plan is not None:
            problems = [problem for problem in problems if pairs[problem.label]]
        check_runs(sum(map(len, pairs.values())), study.heading.seeds)
        families = [_family(study, p, pairs[p.label], resources) for p in problems]
        cells = []
        for problem, family in zip(problems, families, strict=True):
            build = partial(build_cell, study, resources, problem, family[study.seeds[0]])
            built = _pooled_alike(study, list(map(build, pairs[problem.label])), build)
            cells += [
                replace(cell, family=family) if problem.entry.family else cell for cell in built
            ]
        return cells


def _trials(study: Study, algorithm: AlgorithmVariant) -> list[AlgorithmVariant]:
    plan = study.plan or (study.tuning and study.tuning.plan)
    if not plan or not algorithm.entry.tune:
        return [algorithm]
    tried = trials(algorithm.entry.search_space(), plan.budget)
    if study.plan is None:
        return [algorithm.with_own(tried[0])]
    return [algorithm.with_own(settings, tell=True) for settings in tried]


def _pooled_alike(
    study: Study, cells: list[Cell], build: Callable[[AlgorithmVariant], Cell]
) -> list[Cell]:
    """Where presets disagree on one problem, none pools, since that is what all can do."""
    free = [cell for cell in cells if _may_set_pooling(cell.algorithm)]
    asked = study.heading.pool_steps
    if asked is None:
        asked = False if {cell.told.pools_steps for cell in free} >= {True, False} else None
    if not isinstance(asked, bool):
        return cells
    return [
        build(cell.algorithm.with_own({"pool_steps": asked}))
        if cell in free and cell.told.pools_steps != asked
        else cell
        for cell in cells
    ]


def _may_set_pooling(algorithm: AlgorithmVariant) -> bool:
    has_it = learner_type(algorithm.entry.name).has_setting("pool_steps")
    return has_it and "pool_steps" not in algorithm.own


def _check_comparisons(
    study: Study, problems: list[ProblemVariant], algorithms: list[AlgorithmVariant]
) -> None:
    labels, baseline = [algorithm.label for algorithm in algorithms], study.heading.baseline
    if baseline is not None and not any(is_called(a, baseline) for a in algorithms):
        raise SettingError(f"baseline: {unknown('algorithm', baseline, labels)}")
    given: dict[tuple[str, str], set[float | None]] = {}
    every: list[ProblemVariant | AlgorithmVariant] = [*problems, *algorithms]
    for variant in every:
        for name, value in variant.told.items():
            given.setdefault((name, variant.key), set()).add(as_number(value))
    lists = dict.fromkeys(name for (name, _), values in given.items() if len(values - {None}) > 1)
    for name in study.swept:
        if name not in lists:
            raise SettingError(
                f"sweep: No option or setting called {name!r} is given a list of two or more "
                f"numbers, as in `options = {{ {name} = [1, 2, 4] }}`. "
                f"Those that are: {', '.join(lists) or 'none'}."
            )


def as_number(value: object) -> float | None:
    return float(value) if isinstance(value, Real) and not isinstance(value, bool) else None


def is_called(algorithm: AlgorithmVariant, name: str) -> bool:
    return name in (algorithm.label, algorithm.entry.label or algorithm.name)


def _check_names(algorithm: AlgorithmVariant, problems: list[ProblemVariant]) -> None:
    with at(f"{algorithm.key}.name"):
        learner_type(algorithm.entry.name)
    known = dict.fromkeys(name for problem in problems for name in _names(problem))
    for name in algorithm.entry.only or ():
        if name not in known:
            raise SettingError(f"{algorithm.key}.only: {unknown('problem', name, known)}")


def _names(problem: ProblemVariant) -> list[str]:
    """What `only` may call it: by its entry, or as one variant of that."""
    return [problem.entry.label or problem.name, problem.label]


def _is_meant_for(algorithm: AlgorithmVariant, problem: ProblemVariant) -> bool:
    only = algorithm.entry.only
    return only is None or any(name in only for name in _names(problem))


def _family(
    study: Study, problem: ProblemVariant, algorithms: list[AlgorithmVariant], resources: Resources
) -> dict[int, GroundTruth]:
    """The problem of the first seed, and in a family, those of all the others."""
    truth = partial(_truth, algorithms=algorithms, folder=study.folder, resources=resources)
    if not problem.entry.family:
        return {study.seeds[0]: truth(problem)}
    first = problem.own.get("seed", 0)
    if not isinstance(first, int):
        raise SettingError(f"{problem.place}: The seed of a family must be a whole number.")
    return {seed: truth(problem.with_own({"seed": first + seed})) for seed in study.seeds}


def _truth(
    problem: ProblemVariant, algorithms: list[AlgorithmVariant], folder: Path, resources: Resources
) -> GroundTruth:
    with at(problem.place):
        if not algorithms:
            raise SettingError("No algorithm runs on it. Remove it, or add it to an `only` list.")
        if "source" in problem.own:
            raise SettingError("source is not an option. Give it as the problem's `name`.")
        source = problem.entry.name
        loaded = load(folder / source if _is_file(source) else source, **problem.own)
        return GroundTruth(loaded, resources=resources)


def build_cell(
    study: Study,
    resources: Resources,
    problem: ProblemVariant,
    truth: GroundTruth,
    algorithm: AlgorithmVariant,
) -> Cell:
    of_tuning = study.plan.run_options() if study.plan else {}
    with at(f"{algorithm.place} on {problem.place}"):
        values = _overlaid(algorithm.shared, problem.run, algorithm.run, of_tuning)
        if _is_file(opponent := values.get("opponent")):
            # Read once, so that a resumed study notices if the file has changed.
            values["opponent"] = read_policy(truth.problem, study.folder / opponent)
        values |= {
            "algorithm": algorithm.entry.name,
            "settings": _settings(algorithm, study.folder),
        }
        request = checked(Request, {**values, "seed": study.seeds[0]}, "key")
        learner = Job(truth, request).check(resources)
    assert learner is not None  # a study has no generative runs
    arrays = changing_arrays(learner.memory, "") if learner.compiled else {}
    size = sum(array.nbytes for array in arrays.values())
    points = len(curve_marks(request.stopping(learner.prior.objective)))
    return Cell(problem, algorithm, truth, request, learner.told(), size, points)


def _settings(algorithm: AlgorithmVariant, folder: Path) -> Keywords:
    """With a file of features read, for the same reason as an opponent's."""
    takes_features = issubclass(learner_type(algorithm.entry.name).settings_type, FeatureSettings)
    if takes_features and _is_file(file := algorithm.own.get("features")):
        return algorithm.own | {"features": feature_array(folder / file)}
    return algorithm.own


def _overlaid(*layers: Keywords) -> Keywords:
    """Later layers win, and a budget replaces an earlier one of either kind."""
    values: Keywords = {}
    for layer in layers:
        replaced = _BUDGETS if _BUDGETS & layer.keys() else set()
        values = {name: value for name, value in values.items() if name not in replaced} | layer
    return values


def _is_file(source: object) -> TypeGuard[str | os.PathLike[str]]:
    if isinstance(source, str):
        return not source.startswith(_SCHEMES) and names_file(source)
    return isinstance(source, os.PathLike)
