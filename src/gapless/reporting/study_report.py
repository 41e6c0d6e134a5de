"""A study's folder: its data, its figures and its report."""

from collections.abc import Sequence
from pathlib import Path

from gapless._base.archives import write_json
from gapless._base.storage import storage_errors, write_bytes
from gapless.experiments.studies.cells import Cell
from gapless.experiments.studies.intervals import LEVEL, RESAMPLES
from gapless.experiments.studies.results import Results
from gapless.reporting.facts import describe_problem
from gapless.reporting.latex import escaped, tabular
from gapless.reporting.numbers import number, slug, strict
from gapless.reporting.page import (
    Block,
    Bullets,
    Facts,
    Grid,
    Section,
    bullets,
    figure_files,
    save_chart,
    save_page,
)
from gapless.reporting.run import write_parquet
from gapless.reporting.study import (
    LEGEND,
    about_intervals,
    about_problem,
    about_tuning,
    difference_table,
    failures,
    notes,
    overview_table,
    problem_table,
    slope_table,
    told_table,
    tuning_table,
    unlike,
)
from gapless.reporting.study_charts import problem_charts, sweep_charts
from gapless.runs.request import plain
from gapless.sheets.formats import write_frame

TITLES = (
    *("Regret", "Gap sum", "Mean return", "Mean reward"),
    *("Bracket", "Estimates", "Switches", "Time"),
)
_TABLES = "tables"
OUTPUTS = (
    *("summary.json", "runs.parquet", "curves.parquet", "report.html"),
    *figure_files(f"[0-9]*-*-{slug(title)}" for title in TITLES),
    *figure_files(["sweep-[0-9]*"]),
    *(f"{_TABLES}/{name}.csv" for name in ("table", "differences", "slopes", "tuning")),
    *(f"{_TABLES}/{name}.tex" for name in ("[0-9][0-9]*-*", "overview", "slopes", "tuning")),
)


def summary(results: Results) -> dict[str, object]:
    return {
        "table": results.table.to_dicts(),
        "differences": results.differences.to_dicts(),
        "slopes": results.slopes.to_dicts(),
        "tuned": plain({label: tuned._asdict() for label, tuned in results.tuned.items()}),
        "unlike": {label: unlike(results, cells) for label, cells in results.by_problem().items()},
        "intervals": {
            "method": "stretched percentile bootstrap",
            "level": LEVEL,
            "resamples": RESAMPLES,
        },
        "failures": [failure._asdict() for failure in results.failures],
        **provenance(results),
    }


def provenance(results: Results) -> dict[str, object]:
    problems = [
        {"label": label, **describe_problem(cells[0].truth.problem)}
        for label, cells in results.by_problem().items()
    ]
    return {
        "title": results.study.title,
        "seeds": list(results.study.seeds),
        "problems": problems,
        "cells": [_describe_cell(results, cell) for cell in results.outcomes],
    }


def save_study(results: Results, folder: Path) -> None:
    write_parquet(folder / "runs.parquet", results.runs, provenance(results))
    write_parquet(folder / "curves.parquet", results.curves, provenance(results))
    problems = [
        _problem_section(results, cells, folder, f"{place:02}-{slug(label)}")
        for place, (label, cells) in enumerate(results.by_problem().items(), 1)
    ]
    sweeps = [
        save_chart(chart, folder, f"sweep-{place:02}-{slug(chart.title)}")
        for place, chart in enumerate(sweep_charts(results), 1)
    ]
    _save_tables(results, folder / _TABLES)
    tuning, slopes, overview = tuning_table(results), slope_table(results), overview_table(results)
    sections = [
        Section("", [_overview(results), LEGEND]),
        Section("Failed runs", _failures(results), alarming=True),
        Section("All problems", [Grid(overview, 2)] if overview else []),
        Section("Tuning", [Grid(tuning, 2), *about_tuning(results)] if tuning else []),
        Section("Sweeps", [*sweeps, Grid(slopes, 3)] if slopes else []),
        *problems,
        Section("The certificates assume", _assumptions(results), folded=True),
        Section("Settings", _settings(results), folded=True),
    ]
    save_page(folder, results.study.title, sections)
    write_json(folder / "summary.json", strict(summary(results)))


def _save_tables(results: Results, folder: Path) -> None:
    """CSV has every digit. LaTeX has the tables as the report shows them."""
    with storage_errors(folder):
        folder.mkdir(exist_ok=True)
    frames = {"table": results.table, "differences": results.differences, "slopes": results.slopes}
    if results.tuning is not None:
        frames["tuning"] = results.tuning.table
    for name, frame in frames.items():
        if not frame.is_empty():
            write_frame(frame, folder / f"{name}.csv")
    tables = {"slopes": (slope_table(results), 3), "tuning": (tuning_table(results), 2)}
    tables["overview"] = overview_table(results), 2
    for place, (label, cells) in enumerate(results.by_problem().items(), 1):
        tables[f"{place:02}-{slug(label)}"] = problem_table(results, cells), 1
        tables[f"{place:02}-{slug(label)}-differences"] = difference_table(results, cells), 1
    for name, (rows, text_columns) in tables.items():
        if rows:
            note = "" if name == "tuning" else about_intervals(results)
            written = tabular(rows, text_columns, note, _in_tex(results))
            write_bytes(folder / f"{name}.tex", written.encode())


def _in_tex(results: Results) -> dict[str, str]:
    """The LaTeX for each label whose entry has a `tex`. What a list adds to a label stays text."""
    found = {}
    for cell in results.outcomes:
        for variant in (cell.problem, cell.algorithm):
            if (tex := variant.entry.tex) is not None:
                stem = variant.entry.label or variant.name
                for label in (variant.label, *map(variant.label_without, results.study.swept)):
                    found[label] = tex + escaped(label.removeprefix(stem))
                    found[f"less {label}"] = f"less {found[label]}"
    return found


def _describe_cell(results: Results, cell: Cell) -> dict[str, object]:
    first = next(iter(results.finished[cell].values()), None)
    return {
        "problem": cell.problem.label,
        "algorithm": cell.algorithm.label,
        "request": plain(cell.request.described()),
        "settings": first and first.settings,
        "told": results.told(cell)._asdict(),
    }


def _overview(results: Results) -> Facts:
    seeds, cells = results.study.seeds, results.outcomes
    algorithms = {cell.algorithm.label for cell in cells}
    runs = len(cells) * len(seeds)
    return Facts(
        [
            ("Problems", f"{len(results.by_problem()):,}"),
            ("Algorithms", f"{len(algorithms):,}"),
            ("Seeds", f"{seeds[0]} to {seeds[-1]}" if len(seeds) > 1 else seeds[0]),
            ("Runs", f"{runs - len(results.failures):,} of {runs:,} finished"),
            ("Figures", about_intervals(results)),
        ]
    )


def _failures(results: Results) -> list[Block]:
    caution = "The figures below leave these runs out, which may flatter what remains."
    return [Bullets(failures(results)), caution] if results.failures else []


def _problem_section(results: Results, cells: Sequence[Cell], folder: Path, stem: str) -> Section:
    charts = problem_charts(results, cells)
    pictures = [save_chart(chart, folder, f"{stem}-{slug(chart.title)}") for chart in charts]
    about, table = about_problem(results, cells), problem_table(results, cells)
    blocks: list[Block] = [f"{about[0].upper()}{about[1:]}.", Grid(table)]
    blocks += bullets(unlike(results, cells))
    if paired := difference_table(results, cells):
        blocks += ["Each algorithm less the baseline, seed by seed:", Grid(paired)]
    told = told_table(results, cells)
    blocks += ["What each learner was told, and whether its steps share their data:"]
    blocks += [Grid(told, len(told[0])), *notes(results, cells), *pictures]
    return Section(cells[0].problem.label, blocks)


def _assumptions(results: Results) -> list[Block]:
    blocks: list[Block] = []
    for label, cells in results.by_problem().items():
        records = [record for cell in cells for record in results.finished[cell].values()]
        if lines := dict.fromkeys(line for record in records for line in record.assumptions):
            blocks += [f"On {label}:", Bullets(list(lines))]
    return blocks


def _settings(results: Results) -> list[Block]:
    used = [
        [cell.problem.label, cell.algorithm.label, _used(results, cell)]
        for cell in results.outcomes
    ]
    hashes = [
        [label, cells[0].truth.problem.fingerprint] for label, cells in results.by_problem().items()
    ]
    return [
        Grid([["problem", "algorithm", "as used"], *used], text_columns=3),
        Grid([["problem", "hash"], *hashes], text_columns=2),
    ]


def _used(results: Results, cell: Cell) -> str:
    asked = cell.request.described()
    first = next(iter(results.finished[cell].values()), None)
    own = first.settings if first else asked["settings"]
    values = [pair for pair in asked.items() if pair[0] not in ("seed", "settings")]
    return ", ".join(
        f"{name} = {number(value) if isinstance(value, float) else value}"
        for name, value in [*values, *own.items()]
        if value is not None
    )
