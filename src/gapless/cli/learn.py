"""`gapless learn`, which runs a learner on a problem and prints its results."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Context, Option

from gapless.cli import options as arguments
from gapless.cli.output import (
    complain,
    print_assumptions,
    print_facts,
    print_json,
    print_notes,
    print_table,
    say,
    showing_progress,
    working,
)


def learn(
    context: Context,
    source: arguments.Source,
    algorithm: Annotated[
        str, Option(metavar="NAME", help="A name from `gapless list`, or py:module:Class.")
    ] = "kl-vi",
    preset: Annotated[
        str, Option(metavar="practical|paper", help="Calibrated constants, or the theorems'.")
    ] = "practical",
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="KEY=VALUE", help="A setting of the algorithm. Repeat for more."),
    ] = None,
    episodes: Annotated[
        int | None, Option(metavar="K", help="Episodes to learn from; 10,000 by default.")
    ] = None,
    steps: Annotated[
        int | None, Option(metavar="T", help="Steps to play; 1,000,000 by default if discounted.")
    ] = None,
    until_width: arguments.UntilWidth = None,
    audit: Annotated[
        int | None,
        Option(metavar="N", help="Spend the last N episodes on proving the policy's value."),
    ] = None,
    generative: Annotated[
        bool, Option("--generative", help="Reach the width sooner, by drawing from any state.")
    ] = False,
    known_support: arguments.KnownSupport = False,
    assume: Annotated[
        list[str] | None,
        Option(metavar="markov|independent", help="Certify a simulator even if it refutes this."),
    ] = None,
    confidence: arguments.Confidence = 0.95,
    regret: Annotated[
        str, Option(metavar="METHOD", help="auto, exact, gaps (the gap sum only) or duality.")
    ] = "auto",
    opponent: Annotated[
        str | None,
        Option(
            metavar="NAME|POLICY.csv",
            help="Who plays min: random, optimal, best-response, a file or py:module:function.",
        ),
    ] = None,
    agents: Annotated[int, Option(metavar="M", help="Agents that play at once.")] = 1,
    seed: Annotated[int, Option(metavar="S", help="The first seed.")] = 0,
    seeds: Annotated[int, Option(metavar="N", help="Run seeds S, S+1, and so on.")] = 1,
    horizon: arguments.Horizon = None,
    discount: arguments.Discount = None,
    average: arguments.NoAverage = False,
    start: arguments.StartState = None,
    options: arguments.ProblemOptions = None,
    workers: arguments.Workers = None,
    ray: arguments.Ray = None,
    timeout: arguments.Timeout = 60.0,
    log: Annotated[
        Path | None, Option(metavar="FILE", help="Write every move to this CSV.")
    ] = None,
    out: arguments.Out = None,
    checkpoint_every: arguments.CheckpointEvery = 30.0,
    resume: arguments.Resume = False,
    overwrite: arguments.Overwrite = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Learn a problem from samples, with exact regret and a certificate."""
    from gapless.api import learn_seeds
    from gapless.reporting import run as results
    from gapless.reporting.folders import Destination
    from gapless.runs.request import Request
    from gapless.simulation.resources import Resources

    values = {name: value for name, value in context.params.items() if name in Request.model_fields}
    values["settings"] = arguments.key_values(settings, "--set")
    resources = Resources(workers, ray, timeout, log, checkpoint_every)
    where = Destination(out, overwrite, resume)
    with working():
        problem = arguments.load_problem(source, horizon, discount, start, options)
        watcher = partial(showing_progress, folder=out, overwrites=overwrite)
        runs = learn_seeds(problem, values, resources, where, seeds, watcher)
    if as_json:
        for note in results.notes(runs):
            complain(note)
        return print_json(results.summary(runs))
    print_facts([*results.of_runs(runs), ("Saved in", out)])
    if len(runs) > 1:
        say()
        print_table(results.by_seed(runs))
    print_assumptions(results.assumptions(runs[0]))
    print_notes(results.notes(runs))
