"""The result of `select`: in words, as JSON, and as a report."""

from pathlib import Path

from gapless._base.archives import write_json
from gapless.evaluation.selection import Selection
from gapless.reporting import episodes
from gapless.reporting.decision import with_confidence
from gapless.reporting.facts import Fact, describe_problem
from gapless.reporting.numbers import bracket, number, printable, strict

LEAD = (
    "A lead is a policy's value less the first one's, on the same seeds. Its bounds hold for all "
    "pairs at once, and so are wider than those that put a policy out of the race."
)
_MOST_DRAWN, _MOST_DISTRIBUTIONS = 12, 4
_FIXED_COLUMNS = 9  # of a ranking; those of the constraints follow


def answer(found: Selection) -> str:
    leader = found.ranking["policy"][0]
    if found.best is None:
        return f"It is undecided. So far {leader} leads."
    rivals = "other policy" + f" that keeps {' and '.join(found.constraints)}" * bool(
        found.constraints
    )
    claim = f"No {rivals} is better" + f" by more than {number(found.within)}" * bool(found.within)
    if not found.episodes:
        return f"The best is {leader}, by the table."
    keeps = f"It keeps {' and '.join(found.constraints)}. " * bool(found.constraints)
    claim = claim.replace(f"keeps {' and '.join(found.constraints)}", "does so")
    start = "With outliers clipped, the" if found.clipped else "The"
    return f"{start} best is {leader}. {keeps}{claim}, {with_confidence(found.confidence)}."


def facts(found: Selection) -> list[Fact]:
    played = f"{found.episodes:,} episodes in all, seed {found.seed}"
    return [
        ("Problem", f"{found.problem.name} ({found.problem.describe()})"),
        (
            "Policies",
            f"{len(found.ranking):,}" + ", and a lower value is better" * (found.player < 0),
        ),
        ("Played", played if found.episodes else None),
    ]


def table(found: Selection, top: int | None = None) -> list[list[str]]:
    """A heading row, and a row for each of the first policies."""
    constrained = found.ranking.columns[_FIXED_COLUMNS:]
    rows = [["policy", "status", "lead", "lead is in", "value is in", "episodes", *constrained]]
    for place, row in enumerate(found.ranking[:top].iter_rows(named=True)):
        lead = [number(row["lead"], 3), bracket(row["lead_lower"], row["lead_upper"], 4)]
        value = bracket(row["lower"], row["upper"]), f"{row['episodes']:,}"
        others = [number(row[name], 4) for name in constrained]
        rows.append([row["policy"], row["status"], *(lead if place else ["", ""]), *value, *others])
    return rows


def summary(found: Selection) -> dict[str, object]:
    names = (
        "best",
        "within",
        "constraints",
        "confidence",
        "episodes",
        "clipped",
        "assumptions",
        "notes",
    )
    return {
        **{name: getattr(found, name) for name in names},
        "player": "min" if found.player < 0 else "max",
        "ranking": found.ranking.to_dicts(),
        "problem": describe_problem(found.problem),
    }


def save(found: Selection, folder: Path) -> None:
    from gapless.reporting.charts import Chart, Span, Spans
    from gapless.reporting.page import Facts, Grid, Picture, Section, bullets, save_page

    first = found.ranking.head(_MOST_DRAWN)
    spans = [
        Span(
            printable(row["policy"])[:40],
            row["lead_lower"],
            row["lead_upper"],
            row["lead"],
            int(place == 0),
        )
        for place, row in enumerate(first.iter_rows(named=True))
    ]
    caption = f"The first {len(first)} policies, each against the leader."
    chart = Chart("Ranking", caption, [Spans("value less the leader's", spans, marks_zero=True)])
    sections = [
        Section("", [answer(found), Facts(facts(found))]),
        Section("The ranking", [Picture.of(chart), LEAD, Grid(table(found), 2)]),
    ]
    if found.returns is not None:
        episodes.save_episodes(found.returns, folder)
        leading = first["policy"].to_list()[:_MOST_DISTRIBUTIONS]
        sections += episodes.sections(found.returns, leading, found.player, 5)
    sections += [
        Section("The answer assumes", bullets(found.assumptions)),
        Section("Notes", bullets(found.notes)),
    ]
    save_page(folder, f"The best policy on {found.problem.name}", sections)
    write_json(folder / "summary.json", strict(summary(found)))
