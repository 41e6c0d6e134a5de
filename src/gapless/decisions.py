"""The calls that judge given policies by their episodes: `evaluate`, `select` and `decide`.

The command line calls these too. Each checks its arguments, claims the folder `out`, does the
work, and saves the results. If play is stopped or fails, the episodes so far are saved as well.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, TypeVar, cast

from pydantic import Field

from gapless._base.errors import GaplessError, SettingError, StorageError
from gapless._base.options import option, spells_flags
from gapless._base.settings import Settings, checked
from gapless.evaluation.by_rollouts import evaluate_as_asked, is_exact
from gapless.evaluation.comparison import MOST_EPISODES, Question
from gapless.evaluation.metrics import Wanted, read_constraints, read_ranges
from gapless.evaluation.recorded import decide_from
from gapless.evaluation.result import Evaluation
from gapless.evaluation.rounds import Interrupted, OnProgress, Setting
from gapless.evaluation.seats import Seating
from gapless.evaluation.selection import Choice, Selection, candidates, select_best
from gapless.evaluation.trials import RETURN
from gapless.model.problem import Problem, require_problem
from gapless.policies.given import with_features
from gapless.reporting import decision, selection
from gapless.reporting.episodes import EPISODES, save_episodes
from gapless.reporting.folders import Destination, Location
from gapless.runs.checkpoints import CHECKPOINTS, identity
from gapless.simulation.resources import Resources

Result = TypeVar("Result")
Side = Literal["max", "min", "both"]
Metrics = str | Sequence[str | Callable[[Any], Any]] | Mapping[str, str | Callable[[Any], Any]]
Ranges = Mapping[str, tuple[float, float]] | Sequence[str]


def evaluate(
    problem: Problem,
    policy: object,
    baseline: object = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    confidence: float = 0.95,
    until_width: float | str | None = None,
    until_decided: bool = False,
    margin: float | None = None,
    clip: bool | float = False,
    binary: bool = False,
    minimize: bool = False,
    metrics: Metrics | None = None,
    ranges: Ranges | None = None,
    opponent: object = None,
    side: Side | None = None,
    features: object = None,
    workers: int | None = None,
    ray: str | None = None,
    timeout: float = Resources.timeout,
    out: Location | None = None,
    overwrite: bool = False,
    resume: bool = False,
    top: int = 5,
    progress: OnProgress | None = None,
) -> Evaluation:
    """Find what a policy is worth, and whether it is better than a baseline.

    The answer is exact if the problem has a table and no rollouts are asked for. Otherwise the
    policy is played, and the answer has error bars. If no range is declared for the return,
    outliers are clipped, and the answer says where.

    Args:
        problem: from `load`, `from_arrays` or `from_harness`.
        policy: a `Policy`, a file, a data frame, an array, a dict, a function `(step, state)`, an
            object with `predict`, or "random". A function returns an action, or `{action:
            probability}`. The figures of a run's `mixture` are the weighted means over its
            policies. For a harness, a policy is any object.
        baseline: a policy to compare with, in any of those forms.
        episodes: how many rollouts of each policy; 10,000 by default where there is no table.
        seed: decides all of them.
        confidence: the chance that all the bounds hold together.
        until_width: stop once the difference, or with no baseline the value, is this narrow.
        until_decided: stop once there is a verdict. With either, `episodes` is a cap, of a million
            by default. A cap that you give also tunes the bounds for it.
        margin: ask whether the policy is no worse than the baseline by this much, and stop once
            that is settled.
        clip: True clips outliers though a range is declared. A number clips each difference, or
            with no baseline each return, at plus or minus that number.
        binary: each return is 0 or 1. With up to 2,000 `episodes`, that allows an exact test.
        minimize: the return is a cost, so a lower one is better.
        metrics: more to bound, such as `["rate(crashed)", "quantile(return, 0.1)"]`. Each comes
            from the harness, from `info`, or from a function of an `Episode`, as in `{"fuel": f}`.
            By default they are all those that a harness returns.
        ranges: the least and greatest value of some metrics, as in `{"service": (0, 1)}`.
        opponent: in a game, whom each policy meets: a policy, "optimal" or "best-response". With a
            baseline it is by default a best response, or in rollouts the baseline itself.
        side: "max" or "min" to play that seat alone. By default a policy takes both in turn, unless
            it is a table for one.
        features: the feature function of the policies in .npz files that were learned with one.
        workers: how many processes play; by default one for each core, if that pays.
        ray: the address of a Ray cluster, or "local", to use in place of processes.
        timeout: the seconds after which a call to a simulator or a policy is taken to hang.
        out: a folder for the report, the summary and the episodes.
        overwrite: replace earlier results in `out`, once the new ones are whole.
        resume: go on from the episodes in `out`.
        top: how many states, moves or episodes the saved tables list.
        progress: called now and then with the episodes played, and the most that will be.

    Returns:
        An `Evaluation`, with `lower`, `upper` and `returns`, and given a baseline, `difference`
        and `verdict`.

    Example:
        >>> problem = gapless.load("riverswim")
        >>> gapless.evaluate(problem, gapless.solve(problem).policy, baseline="random").verdict
        'better'
    """
    values = {"episodes": episodes, "seed": seed, "confidence": confidence, "margin": margin}
    values |= {"clip": clip, "binary": binary, "minimize": minimize}
    question = checked(
        Question, {**values, "until_width": until_width, "until_decided": until_decided}, "option"
    )
    policy, baseline, opponent = with_features(features, policy, baseline, opponent)
    wanted, seating = Wanted.read(metrics, ranges), Seating(opponent, side)
    resources = Resources(workers, ray, timeout)
    setting = Setting(require_problem(problem), question.seed, wanted, seating, resources, progress)
    named = {"policy": decision.called(policy), "baseline": decision.called(baseline)}
    return _in_folder(
        setting,
        Destination(out, overwrite, resume),
        None if is_exact(setting, question) else _identity(setting, question, named),
        [policy, baseline],
        lambda setting: evaluate_as_asked(setting, policy, baseline, question),
        lambda found, folder: decision.save(found, folder, top),
    )


def select(
    problem: Problem,
    policies: Mapping[Any, object] | Sequence[object] | str,
    within: float = 0.0,
    constraints: str | Sequence[str] | Mapping[str, str] | None = None,
    *,
    episodes: int | None = None,
    seed: int = 0,
    confidence: float = 0.95,
    clip: bool | float = False,
    minimize: bool = False,
    metrics: Metrics | None = None,
    ranges: Ranges | None = None,
    opponent: object = None,
    side: Side | None = None,
    features: object = None,
    workers: int | None = None,
    ray: str | None = None,
    timeout: float = Resources.timeout,
    out: Location | None = None,
    overwrite: bool = False,
    resume: bool = False,
    progress: OnProgress | None = None,
) -> Selection:
    """Find the best of many policies, and play each only for as long as it may still matter.

    The arguments that are not listed here are those of `evaluate`.

    Args:
        problem: from `load`, `from_arrays` or `from_harness`.
        policies: a dict of the policies by their names, or a list.
        within: by how much the winner may fall short of the very best. With 0, a tie never ends.
        constraints: what the winner must be proved to keep, such as "service>=0.95" or
            "rate(crashed)<=0.01". If every policy is proved to break one, this raises.
        episodes: the most to play, by all the policies together; 20,000 for each by default.
        metrics: functions of an episode, by the names that the constraints use.

    Returns:
        A `Selection`, with the name of the `best`, the `ranking` and the `episodes` played.

    Example:
        >>> import numpy as np
        >>> def run(price, seed):
        ...     return price * np.random.default_rng(seed).poisson(20 - price)
        >>> gapless.select(gapless.from_harness(run), {"low": 4, "mid": 10, "high": 17}, 1).best
        'mid'
    """
    values = {"within": within, "episodes": episodes, "seed": seed, "confidence": confidence}
    choice = checked(Choice, {**values, "clip": clip, "minimize": minimize}, "option")
    named, demands = candidates(policies), read_constraints(constraints)
    opponent, *given = with_features(features, opponent, *named.values())
    named = dict(zip(named, given, strict=True))
    wanted = Wanted.read(metrics, ranges, [each.metric for each in demands])
    seating, resources = Seating(opponent, side), Resources(workers, ray, timeout)
    setting = Setting(require_problem(problem), choice.seed, wanted, seating, resources, progress)
    asked = {"policies": list(named), "constraints": [each.text for each in demands]}
    return _in_folder(
        setting,
        Destination(out, overwrite, resume),
        _identity(setting, choice, asked),
        list(named.values()),
        lambda setting: select_best(setting, named, demands, choice),
        selection.save,
    )


def decide(
    trials: Any,
    policy: str,
    baseline: str | None = None,
    *,
    binary: bool = False,
    planned: int | None = None,
    value_range: Any = None,
    margin: float | None = None,
    clip: bool | float = False,
    minimize: bool = False,
    metrics: str | Sequence[str] | None = None,
    ranges: Ranges | None = None,
    paired: bool | None = None,
    columns: Mapping[str, str] | str | None = None,
    confidence: float = 0.95,
    out: Location | None = None,
    overwrite: bool = False,
    top: int = 5,
) -> Evaluation:
    """Compare two policies by trials that were recorded elsewhere, such as on a robot.

    You may add rows and ask again as often as you like, and the confidence holds for all the
    answers together. Keep the other arguments as they were. Those that are not listed here are
    those of `evaluate`.

    Args:
        trials: a file, a data frame or a dict of columns, in the order in which the trials were
            run. It has either a column for each policy, or a `policy` column and a `return`, a
            `success` or a `cost`.
        policy: the name of its column, or its name in the `policy` column.
        baseline: the same for the policy to compare with.
        planned: the most trials of each that you will run, which tunes the bounds. With `binary`
            and up to 2,000, it allows an exact test.
        value_range: the least and greatest result. Without one, outliers are clipped.
        metrics: further columns to bound, or statistics of them.
        paired: False ignores any column such as `seed` or `trial`, which would otherwise pair them.
        columns: the table's own names, as in `{"policy": "robot", "cost": "seconds"}`. A `trial`
            names the column that pairs the rows.

    Returns:
        An `Evaluation`, with the `difference` and the `verdict`.

    Example:
        >>> trials = {"new": [1, 1, 0, 1, 1] * 8, "old": [0, 1, 0, 0, 0] * 8}
        >>> gapless.decide(trials, "new", "old", binary=True, planned=50).verdict
        'better'
    """
    if baseline is None and margin is not None:
        raise SettingError(f"{option('margin')} needs a {option('baseline')} to decide against.")
    values = {"episodes": checked(_Plan, {"planned": planned}, "option").planned, "margin": margin}
    values |= {"confidence": confidence, "clip": clip, "binary": binary, "minimize": minimize}
    question = checked(Question, {**values, "until_decided": baseline is not None}, "option")
    wanted = Wanted.read(metrics, ranges)
    wanted.ranges.update(read_ranges({} if value_range is None else {RETURN: value_range}))
    names = [str(name).strip() for name in (policy, baseline) if name is not None]
    with Destination(out, overwrite).claimed([*decision.OUTPUTS, EPISODES], [trials]) as workspace:
        found = decide_from(trials, names, question, wanted, columns, paired)
        if workspace.results is not None:
            decision.save(found, workspace.results, top)
    return found


class _Plan(Settings):
    planned: int | None = Field(None, gt=0, le=MOST_EPISODES)


def _identity(setting: Setting, question: Settings, more: Mapping[str, Any]) -> dict[str, Any]:
    """All that must be the same to resume."""
    wanted, (opponent, side) = setting.wanted, setting.seating
    asked = {"metrics": [f"{each}" for each in wanted.metrics], "ranges": wanted.ranges}
    seats = {"opponent": decision.called(opponent), "side": side}
    return identity(
        setting.problem, {**more, **question.model_dump(), **asked, **seats, "seeds": 1}
    )


def _in_folder(
    setting: Setting,
    where: Destination,
    settings: Mapping[str, Any] | None,
    policies: list[object],
    work: Callable[[Setting], Result],
    save: Callable[[Result, Path], None],
) -> Result:
    """`settings` are None for work that plays no episodes, unless a policy turns out to need it."""
    problem = setting.problem
    inputs = problem.file, *policies, setting.seating.opponent, *problem.options.values()
    outputs = *decision.OUTPUTS, EPISODES if settings else EPISODES.replace(".", "*.")
    with where.claimed(outputs, inputs, settings) as workspace:
        if workspace.work is not None and settings is not None:
            checkpoint = workspace.work / CHECKPOINTS / f"seed-{setting.seed}.npz"
            setting = replace(setting, checkpoint=checkpoint)
        folder, stop = workspace.results, None
        # Earlier results give way only to whole ones. Until then, the checkpoint has the episodes.
        may_publish = where.out is not None and workspace.work == Path(where.out)
        try:
            found = work(setting)
        except Interrupted as interrupt:
            if not (may_publish and interrupt.result):
                raise
            found, stop = cast(Result, interrupt.result), cast(BaseException, interrupt)
        except GaplessError as error:
            if error.returns is None or isinstance(error, StorageError):
                raise
            error.args = (f"{error} {_where_kept(len(error.returns), where, may_publish)}",)
            if not (may_publish and folder):
                raise
            save_episodes(error.returns, folder)
            folder, stop = None, error
        if folder is not None:
            save(found, folder)
    if stop is not None:
        raise stop
    return found


def _where_kept(count: int, where: Destination, is_published: bool) -> str:
    so_far = f"The {count:,} episodes so far"
    if where.out is not None and is_published:
        return f"{so_far} are in {Path(where.out) / EPISODES}."
    if where.out is not None:
        return f"{so_far} are kept for {option('resume', True)}, beside the earlier results."
    if spells_flags():
        return f"With {option('out')}, the episodes so far would have been kept."
    return f"{so_far} are in this error's `returns`."
