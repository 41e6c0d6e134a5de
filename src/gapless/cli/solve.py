"""`gapless solve` and `gapless convert`, which take a known model."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from gapless.cli import options as arguments
from gapless.cli.output import (
    complain,
    print_facts,
    print_json,
    print_notes,
    print_table,
    say,
    working,
)
from gapless.reporting.numbers import strict


def solve(
    source: arguments.Source,
    horizon: arguments.Horizon = None,
    discount: arguments.Discount = None,
    average: arguments.Average = False,
    tolerance: Annotated[
        float, Option(metavar="E", help="Stop at this proved error; by default, at rounding.")
    ] = 0.0,
    start: arguments.StartState = None,
    options: arguments.ProblemOptions = None,
    out: arguments.Out = None,
    overwrite: arguments.Overwrite = False,
    as_json: arguments.AsJson = False,
    baseline: arguments.Baseline = None,
    top: Annotated[
        int, Option(metavar="N", min=0, help="How many differences from the baseline to list.")
    ] = 5,
) -> None:
    """Find the optimal value and policy of a known model, exactly."""
    from gapless._base.archives import write_json
    from gapless.planning.solution import solve as solve_problem
    from gapless.reporting import solution as results
    from gapless.reporting.folders import Destination

    with working():
        problem = arguments.load_problem(source, horizon, discount, start, options, average)
        policy_file = "policy.csv" if problem.space is not None else "policy.npz"
        inputs = problem.file, baseline, *problem.options.values()
        outputs = "summary.json", "report.html", policy_file
        with Destination(out, overwrite).claimed(outputs, inputs) as workspace:
            solution = solve_problem(problem, tolerance=tolerance)
            compared = results.compare(problem, solution, baseline, top) if baseline else None
            summary = results.summary(problem, solution, compared)
            if (folder := workspace.results) is not None:
                from gapless.reporting.run import save_policy

                save_policy(solution.policy, folder)
                results.save_report(folder, problem, solution, compared)
                write_json(folder / "summary.json", strict(summary))
    if as_json:
        return print_json(summary)
    print_facts([*results.facts(problem, solution, compared), ("Saved in", out)])
    print_notes(problem.notes)
    if compared is not None and compared.differences:
        say("\nWhere it differs most from the baseline:")
        print_table(compared.table())


def convert(
    source: arguments.Source,
    file: Annotated[
        Path,
        Argument(metavar="FILE", help="A table (.csv, .tsv, .xlsx) or the compact form (.npz)."),
    ],
    horizon: arguments.Horizon = None,
    discount: arguments.Discount = None,
    average: arguments.NoAverage = False,
    start: arguments.StartState = None,
    options: arguments.ProblemOptions = None,
    overwrite: arguments.Overwrite = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Save a known model as a transition table, or in a compact binary form."""
    from gapless.problems.tables.transitions import check_target, write_problem
    from gapless.reporting.facts import describe_problem

    check_target(file, overwrite=overwrite)  # before a load that may take long
    with working():
        problem = arguments.load_problem(source, horizon, discount, start, options)
        left_out = write_problem(problem, file, overwrite=overwrite)
    if left_out:
        complain(f"Warning: a {file.suffix} file cannot hold {' or '.join(left_out)}.")
    transitions = len(problem.finite().table.reward)
    if as_json:
        summary = {"file": str(file), "transitions": transitions, "left_out": left_out}
        return print_json({**summary, "problem": describe_problem(problem)})
    print_facts(
        [
            ("Problem", f"{problem.name} ({problem.describe()})"),
            ("Transitions", f"{transitions:,}"),
            ("Saved in", str(file)),
        ]
    )
