"""The calls that tie the layers together: `learn`, `certify` and `compare`.

The command line calls these too. Each checks its arguments, claims the folder `out`, does the
work, and saves the results. Reports are imported only when there is a folder, as they load slowly.
`decisions` does the same for `evaluate`, `select` and `decide`.
"""

import inspect
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

from gapless._base.errors import SettingError, unknown, warn
from gapless._base.settings import checked
from gapless.certificates.budget import Budget
from gapless.certificates.refutation import assumed
from gapless.evaluation.by_weighting import Asked
from gapless.evaluation.comparison import Question
from gapless.evaluation.from_log import LogCertificate
from gapless.evaluation.of_logs import Declared, Facts, certify_log
from gapless.evaluation.result import Evaluation, Inputs
from gapless.learners.base import DEFAULT, Preset
from gapless.logs.reading import Reading
from gapless.model.problem import Problem
from gapless.reporting import decision
from gapless.reporting.folders import Destination, Location, stored_settings
from gapless.reporting.manifest import SETTINGS
from gapless.reporting.run import OUTPUTS
from gapless.runs.batches import Batch, Watcher, unwatched
from gapless.runs.request import Request
from gapless.runs.run import Run
from gapless.runs.truth import GroundTruth
from gapless.simulation.resources import Resources

if TYPE_CHECKING:
    from gapless.experiments.studies.results import Results


def learn(
    problem: Problem,
    algorithm: Any = DEFAULT,
    *,
    preset: Preset = "practical",
    episodes: int | None = None,
    steps: int | None = None,
    until_width: float | str | None = None,
    audit: int | None = None,
    generative: bool = False,
    known_support: bool = False,
    assume: str | Sequence[str] | None = None,
    confidence: float = 0.95,
    regret: Literal["auto", "exact", "gaps", "duality"] = "auto",
    opponent: Any = None,
    agents: int = 1,
    seed: int = 0,
    workers: int | None = None,
    ray: str | None = None,
    timeout: float = Resources.timeout,
    log: Location | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    resume: bool = False,
    checkpoints: Location | None = None,
    **settings: Any,
) -> Run:
    """Learn a problem from samples, and measure how well that went.

    Args:
        problem: from `load` or `from_arrays`.
        algorithm: a name from `gapless list`, or a class of your own.
        preset: "practical", or "paper" for the constants of the theorems.
        episodes: how many to learn from; 10,000 by default.
        steps: in place of `episodes`; 1,000,000 by default under discounting.
        until_width: stop once V* is certified to this width, with the above as a cap. Text such
            as "2%" is a share of the value's size.
        audit: spend this many final episodes playing the policy that is returned, which tightens
            the certificate's lower bound.
        generative: reach `until_width` by drawing single moves from any state, which takes fewer
            steps. It needs a horizon, and a table or rules with `states` and `sample`.
        known_support: let the certificate use which outcomes each move can have. A total
            reward with cycles, such as the chance of reaching a goal, needs this.
        assume: what to take as true of a simulator, even if its moves refute it: "markov" (the
            state holds all that matters) or "independent" (each episode starts afresh).
        confidence: of the certificate.
        regret: "exact", "gaps" for only Σ |V* − Q*| over the moves, or "auto" to choose by cost.
            "duality" adds up the exploitability of each episode's policies.
        opponent: who plays min: "random", "optimal", "best-response", a policy or its file, or
            a function of the step and the state. By default the learner plays both sides.
        agents: how many play at once under the same policy.
        seed: decides the whole run.
        workers: the most processes that a simulator's agents may use.
        ray: the address of a Ray cluster, or "local", to use in place of processes.
        timeout: the seconds after which a call to a simulator is taken to hang.
        log: a new CSV file, to be given every transition.
        out: a folder for the policy, the curve, the report, the summary and the checkpoints.
        overwrite: replace earlier results in `out`, once the new ones are whole.
        resume: go on from the checkpoints in `out`.
        checkpoints: in place of `out`, a folder for checkpoints alone. The same call resumes.
        settings: the algorithm's own, which replace the preset's.

    Returns:
        A `Run`, with the learned `policy`, its `certificate`, the `regret` and the `curve`.

    Example:
        >>> run = gapless.learn(gapless.load("riverswim"), episodes=2000)
        >>> run.certificate.lower <= run.optimal_value <= run.certificate.upper
        True
    """
    values = {
        **{"algorithm": algorithm, "preset": preset, "settings": settings, "seed": seed},
        **{"episodes": episodes, "steps": steps, "until_width": until_width, "audit": audit},
        **{"known_support": known_support, "confidence": confidence, "regret": regret},
        **{"opponent": opponent, "agents": agents, "assume": assume, "generative": generative},
    }
    if checkpoints is not None and out is not None:
        raise SettingError("Give out= or checkpoints=, not both. `out` holds checkpoints too.")
    resources = Resources(workers, ray, timeout, None if log is None else Path(log))
    where = Destination(out, overwrite, resume)
    if checkpoints is not None:
        where = Destination(checkpoints, resume=True)
    return learn_seeds(problem, values, resources, where, saves=checkpoints is None)[0]


def learn_seeds(
    problem: Problem,
    values: Mapping[str, Any],
    resources: Resources,
    where: Destination,
    seeds: int = 1,
    watcher: Watcher = unwatched,
    saves: bool = True,
) -> list[Run]:
    """`learn` for several seeds at once. `values` are the fields of a `Request`."""
    request, outputs = checked(Request, values, "option"), OUTPUTS if saves else ()
    truth, folder = (
        GroundTruth(problem, request.known_support, resources, request.agents),
        None if where.out is None else Path(where.out),
    )
    batch = Batch(truth, request, resources, seeds, folder)
    batch.check_log(outputs)
    inputs = problem.file, request.opponent, *request.settings.values(), *problem.options.values()
    settings = batch.identity() if folder else None
    with replace(where, log=resources.log).claimed(outputs, inputs, settings) as workspace:
        batch = replace(
            batch, resources=replace(resources, log=workspace.log), folder=workspace.work
        )
        with watcher(seeds) as report:
            runs = batch.run(report)
        if workspace.results is not None and saves:
            from gapless.reporting.run_report import save_runs

            save_runs(workspace.results, runs)
    return runs


@overload
def certify(
    log: Any, like: Any = None, *, policy: None = None, baseline: None = None, **options: Any
) -> LogCertificate: ...
@overload
def certify(
    log: Any, like: Any = None, *, policy: Any = None, baseline: Any = None, **options: Any
) -> Evaluation: ...
def certify(
    log: Any,
    like: Any = None,
    *,
    confidence: float = 0.95,
    horizon: int | None = None,
    discount: float | None = None,
    start: Any = None,
    reward_range: Any = None,
    value_range: Any = None,
    fixed_rewards: bool | None = None,
    noisy_rewards: bool | None = None,
    states: Any = None,
    actions: Any = None,
    terminal: Any = None,
    min_states: Any = None,
    policy: object = None,
    baseline: object = None,
    known_support: bool = False,
    deterministic: bool | None = None,
    least_propensity: float | None = None,
    seed: int = 0,
    timeout: float = Resources.timeout,
    columns: Mapping[str, str | list[str]] | str | None = None,
    endings: Literal["real", "time-limit"] | None = None,
    reset_states: bool | None = None,
    one_run: bool | None = None,
    padded: bool = False,
    autoreset_rows: bool | None = None,
    late_rewards: bool | None = None,
    assume: str | Sequence[str] | None = None,
    out: Location | None = None,
    overwrite: bool = False,
    top: int = 5,
    **unknown_options: Any,
) -> LogCertificate | Evaluation:
    """From a log, bound a policy's value and its difference from a baseline, or else V*.

    With a `baseline` and no `policy`, it looks for a policy that it can prove better. With
    neither, it bounds the optimal value and finds a policy that meets the bound.

    Args:
        log: a file, a data frame or a Minari dataset, with a `state`, an `action` and a `reward`
            on each row, and perhaps `episode`, `step` or `time`, `next_state`, `terminated`,
            `truncated` and `propensity`.
        like: a problem, or its name or file, from which to take the states, actions, start and
            ranges. Its transition probabilities are not used.
        confidence: the chance that the bounds hold.
        horizon: as in `load`, and so are `discount`, `start` and `value_range`.
        reward_range: the least and greatest reward. If `like` is given too, its table is then
            not relied on for the rewards, or for which moves are possible.
        fixed_rewards: declare that state, action and next state fix the reward. By default that
            is assumed only where the table of `like` shows it.
        noisy_rewards: the opposite of `fixed_rewards`. Give only one of the two.
        states: without `like`, the number of states or their names. With neither, a state may be
            any values, a function gets those of the state's columns as a tuple, and policies are
            judged by the log's propensities.
        actions: without `like`, the number of actions or their names.
        terminal: without `like`, the states in which episodes end. By default, any.
        min_states: without `like`, the states of a game in which min moves.
        policy: as in `evaluate`. It must have been chosen without this log. With no `states`, it
            may be "column:NAME", a column with the policy's chance of each logged action.
        baseline: a policy, or "logged" for the behaviour that made the log.
        known_support: rely on which outcomes the moves of `like` can have.
        deterministic: declare that each move has one next state, and one reward unless rewards
            are declared noisy. By default it is whatever `like` declares.
        least_propensity: with no `states`, the least chance that the behaviour gave any action in
            any state. It can narrow the bounds.
        seed: decides the draws of a random policy, and of the declared starts.
        timeout: the seconds after which a call to a policy is taken to hang.
        columns: the log's own names, as in `{"state": ["x", "y"], "ignore": "weight"}`.
        endings: whether episodes stop at "real" endings or at a "time-limit", if that is in doubt.
        reset_states: whether an episode's last `next_state` is really the next episode's start.
        one_run: whether the episodes are pieces of one unbroken run, and not fresh starts.
        padded: ignore rows that follow an episode's end, as padding.
        autoreset_rows: whether the row after each stop is a vector environment's reset.
        late_rewards: whether each row holds the reward of the move before it.
        assume: what to take as true, even if the log refutes it: "markov" (the state holds all
            that matters), "independent" (episodes are separate draws) or "complete" (none was
            left out for its outcome).
        out: a folder for the report, the summary, and any policy that is found.
        overwrite: replace earlier results in `out`, once the new ones are whole.
        top: how many states or moves the saved tables list.

    Returns:
        An `Evaluation` if there is a policy or a baseline, and otherwise a `LogCertificate`.
    """
    for name in unknown_options:
        raise SettingError(unknown("option", name, inspect.signature(certify).parameters))
    Budget.of(confidence)  # which checks it, before a long read
    if fixed_rewards is not None:
        if noisy_rewards == fixed_rewards:
            raise SettingError("fixed_rewards= and noisy_rewards= disagree. Give only one.")
        noisy_rewards = not fixed_rewards
    layout = endings, reset_states, one_run, padded, autoreset_rows, late_rewards
    reading = Reading(columns, *layout, assumed(assume))
    seed = checked(Question, {"seed": seed}, "option").seed
    outlined = Declared(like, states, actions, terminal, start, min_states, horizon, discount)
    known = outlined.problem(reward_range)
    if deterministic not in (None, True, False):
        raise SettingError(f"deterministic must be true or false. Got {deterministic!r}.")
    ranges = reward_range, value_range
    facts = Facts(ranges, noisy_rewards, known_support, least_propensity, deterministic)
    name = os.fspath(log) if isinstance(log, str | os.PathLike) else f"a {type(log).__name__}"
    outputs = [*decision.OUTPUTS, *decision.FOUND_POLICIES * (policy is None)]
    inputs = log, known.file, policy, baseline, *known.options.values()
    with Destination(out, overwrite).claimed(outputs, inputs) as workspace:
        asked = Asked(policy, baseline, confidence, seed, timeout)
        found = certify_log(log, known, outlined, facts, reading, asked)
        if isinstance(found, LogCertificate):
            found = replace(found, log=name)
        else:
            found = replace(found, inputs=Inputs(policy, baseline, seed, name))
        if workspace.results is not None:
            decision.save(found, workspace.results, top)
    return found


def compare(
    study: Location | Mapping[str, Any],
    out: Location | None = None,
    *,
    workers: int | None = None,
    ray: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    timeout: float = Resources.timeout,
    checkpoint_every: float = Resources.checkpoint_seconds,
    watcher: Watcher = unwatched,
) -> "Results":
    """Run problems × algorithms × settings × seeds.

    A run that fails does not stop the others. It gives a warning, and is in `.failures`.

    Args:
        study: a TOML file, or a dict with the same keys. In a dict, a `name` may also be a
            problem or an algorithm's class.
        out: a folder for the data, the report, the figures and the checkpoints.
        workers: how many runs go on at once; by default, one for each core.
        ray: the address of a Ray cluster, or "local", to use in place of threads.
        resume: go on from what is in `out`.
        overwrite: replace earlier results in `out`.
        timeout: the seconds after which a call to a simulator is taken to hang.
        checkpoint_every: the seconds between a run's checkpoints.
        watcher: for showing progress. It is called with the number of runs, and returns a context
            manager that yields a function `(index, progress)`.

    Returns:
        `Results`, with data frames of the `runs`, their `curves` and the summary `table`.
    """
    from gapless.experiments.studies.running import CheckedStudy
    from gapless.experiments.studies.spec import read_study
    from gapless.reporting import study_report
    from gapless.reporting.study import failures

    resources = Resources(workers, ray, timeout, None, checkpoint_every)
    written, folder = read_study(study), None if out is None else Path(out)
    began = stored_settings(folder) if resume and folder and (folder / SETTINGS).exists() else {}
    # A study of format 1 let each learner pool steps in its own way, and keeps to that.
    ready = CheckedStudy.of(written, resources, folder, own_pooling=began.get("format") == 1)
    inputs = study, *(cell.truth.problem.file for cell in ready.cells)
    where = Destination(out, overwrite, resume)
    with where.claimed(study_report.OUTPUTS, inputs, ready.identity()) as workspace:
        results = ready.run(workspace.work, watcher)
        if workspace.results is not None:
            study_report.save_study(results, workspace.results)
    for line in failures(results):
        warn(f"Failed: {line}")
    return results
