"""The report of `gapless learn`, and the folder that it is saved in."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import polars as pl

from gapless._base.archives import write_json
from gapless._base.storage import write_bytes
from gapless.model.naming import name_of
from gapless.model.problem import Problem
from gapless.reporting import run as facts
from gapless.reporting.charts import Chart, Series, bracket_chart, loss_charts
from gapless.reporting.numbers import number, strict
from gapless.reporting.page import Block, Facts, Grid, Picture, Section, bullets, render
from gapless.reporting.policy.report import sections_for
from gapless.reporting.run import run_provenance, save_policy, summary, write_parquet
from gapless.runs.run import Run

_MOST_SEEDS_UNFOLDED = 12


def run_report(runs: Sequence[Run]) -> str:
    """One self-contained HTML page on the runs of one request."""
    first, problem = runs[0], runs[0].problem
    seeds = [Grid(facts.by_seed(runs))] if len(runs) > 1 else []
    sections = [
        Section("", [Facts(facts.of_runs(runs))]),
        *_policy_sections(problem, runs),
        Section("Learning", _pictures(problem, runs)),
        Section("Seeds", seeds, folded=len(runs) > _MOST_SEEDS_UNFOLDED),
        Section("The certificate assumes", bullets(facts.assumptions(first))),
        Section("Notes", bullets(facts.notes(runs))),
        Section("Settings", [_settings(problem, first)]),
    ]
    return render(f"{first.algorithm} on {problem.name}", sections)


def _pictures(problem: Problem, runs: Sequence[Run]) -> list[Block]:
    generative = runs[0].request.generative
    axis = "episodes" if problem.horizon and not generative else "steps"
    series = [Series(runs[0].algorithm, [run.curve for run in runs])]
    charts: list[Chart | None] = [] if generative else [*loss_charts(series, axis)]
    if runs[0].certificate is None or runs[0].certificate.about == "optimal value":
        charts.append(bracket_chart(series, axis, runs[0].optimal_value))
    return [Picture.of(chart) for chart in charts if chart is not None]


def _policy_sections(problem: Problem, runs: Sequence[Run]) -> list[Section]:
    sections = sections_for(problem.for_learning(), runs[0].policy)
    whose = f", from seed {runs[0].seed}" * (len(runs) > 1)
    return [replace(section, title=section.title + whose) for section in sections]


def _settings(problem: Problem, run: Run) -> Facts:
    unused = "settings", *("algorithm", "preset", "regret", "agents") * run.request.generative
    asked = {name: value for name, value in run.request.described().items() if name not in unused}
    options = {f"problem's {name}": value for name, value in problem.options.items()}
    rows = [*asked.items(), *run.settings.items(), *options.items()]
    shown = [(name, number(v) if isinstance(v, float) else name_of(v)) for name, v in rows]
    return Facts([*shown, ("problem's hash", problem.fingerprint)])


def save_runs(folder: Path, runs: Sequence[Run]) -> None:
    if len(runs) == 1:
        save_policy(runs[0].policy, folder)
        if runs[0].mixture is not None:
            runs[0].mixture.save(folder / "mixture.npz")
    curves = pl.concat(
        run.curve.select(pl.lit(run.seed, pl.Int64).alias("seed"), "*") for run in runs
    )
    write_parquet(folder / "curve.parquet", curves, run_provenance(runs[0]))
    write_bytes(folder / "report.html", run_report(runs).encode())
    write_json(folder / "summary.json", strict(summary(runs)))
