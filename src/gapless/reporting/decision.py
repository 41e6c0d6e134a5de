"""The results of `evaluate` and `certify`: in words, as JSON, and as a report."""

import math
import os
from dataclasses import asdict, replace
from decimal import ROUND_FLOOR, Context
from pathlib import Path
from typing import TYPE_CHECKING, cast

from gapless._base.archives import write_json
from gapless._base.options import option
from gapless.certificates.certificate import Bounds
from gapless.evaluation.from_log import LogCertificate
from gapless.evaluation.result import Evaluation
from gapless.evaluation.samples import PILOT
from gapless.model.models import Harness
from gapless.model.policy import Policy
from gapless.model.space import MAX, MIN
from gapless.policies.files import write_policy
from gapless.reporting import episodes
from gapless.reporting.facts import Fact, describe_problem
from gapless.reporting.numbers import bracket, number, strict

if TYPE_CHECKING:
    import polars as pl

    from gapless.reporting.charts import Chart
    from gapless.reporting.page import Section

OUTPUTS = "summary.json", "report.html"
FOUND_POLICIES = "policy.csv", "unproved-policy.csv", "policy.json", "unproved-policy.json"
ADVICE = "More data would narrow it most here (estimated shares of the width)"
_DIGITS = 4
_LOGGED = "The logged behaviour is shown as how often it took each action in each state."


def answer(found: Evaluation) -> str:
    """The first line of every output."""
    for_min = found.player == MIN and found.difference is not None
    return _answer(found) + _clipping(found) + " A lower value is better." * for_min


def _answer(found: Evaluation) -> str:
    sure = "exactly" if found.exact else with_confidence(found.confidence)
    difference = found.difference
    if difference is None:
        value = "clipped value" if found.clipping else "value"
        return f"The policy's {value} is in {bracket(found.lower, found.upper)}, {sure}."
    if found.verdict == "undecided":
        if found.exact:
            return "The policy and the baseline are worth the same, up to rounding."
        ends = bracket(difference.lower, difference.upper)
        return f"It is undecided: the policy's value less the baseline's is in {ends}, {sure}."
    sure = "by the table" if found.exact else sure
    if found.verdict == "no worse":
        margin = number(found.margin)
        return f"Against the baseline, the policy is no worse, within a margin of {margin}, {sure}."
    gap = max(difference.lower, -difference.upper)
    least = number(float(Context(_DIGITS, ROUND_FLOOR).create_decimal(repr(gap))), _DIGITS + 2)
    amount = f" by at least {least}" * (gap > math.ulp(0.0))  # the exact test proves only a sign
    return f"Against the baseline, the policy is {found.verdict}{amount}, {sure}."


def _clipping(found: Evaluation) -> str:
    if (cut := (found.difference or found).clipping) is None:
        return ""
    what = "difference" if found.difference else "return"
    return (
        f" Each {what} is clipped to [{cut.low:.4g}, {cut.high:.4g}], which changed "
        f"{cut.episodes:,} of them."
    )


def with_confidence(confidence: float) -> str:
    return f"with {100 * confidence:.10g}% confidence"


def what_would_decide(found: Evaluation) -> str | None:
    if found.verdict != "undecided" or found.exact:
        return None
    if found.more_episodes is not None:
        rounded = number(float(f"{found.more_episodes:.2g}"), 12)
        return f"About {rounded} more episodes would decide, if the estimates are right."
    if found.returns is not None and found.episodes <= PILOT:
        return "There are too few episodes to tell."
    if found.advice is None:
        return (
            "The two did equally well so far, so no number of episodes is likely to decide. "
            f"With a {option('margin')}, the policy can be proved no worse."
        )
    return "More episodes of the same behaviour are unlikely to decide."


def _policy_interval(found: LogCertificate) -> str:
    is_same = (found.lower, found.upper) == (found.optimum.lower, found.optimum.upper)
    return "that interval too" if is_same else bracket(found.lower, found.upper)


def facts(found: Evaluation | LogCertificate) -> list[Fact]:
    """The labelled lines that say what was asked, and what was found."""
    posed = found.problem
    problem = "Problem", f"{posed.name} ({posed.describe()})" if posed else None
    count = f"{found.episodes:,} episodes, " if found.episodes else ""
    size = f"({count}{found.steps:,} moves)"
    if isinstance(found, LogCertificate):
        optimum = bracket(found.optimum.lower, found.optimum.upper)
        ends = f"in {optimum}, {with_confidence(found.confidence)}"
        cautious = "Cautious policy", f"its value is in {_policy_interval(found)}"
        return [("Log", f"{found.log} {size}"), problem, ("Optimal value", ends), cautious]
    policy, baseline, seed, log, opponent = found.inputs
    searched = "found in the log" if found.verdict == "better" else "a candidate, NOT proved better"
    policy, baseline = called(policy) or searched, called(baseline)
    if found.exact:
        error = f"± {found.error:.1e}"
        other, difference = found.baseline, found.difference
        return [
            problem,
            ("Policy", policy if opponent else f"{policy}{_players(found.policy)}"),
            ("Opponent", opponent),
            ("Value", f"{number(found.value, 10)} ({error})"),
            *((name, number(one.value, 10)) for name, one in found.metrics.items()),
            (
                "Exploitability",
                None if found.exploitability is None else number(found.exploitability, 10),
            ),
            ("Baseline", f"{baseline}, worth {number(other.value, 10)}" if other else None),
            ("Difference", number(difference.value, 10) if difference else None),
        ]
    played = f"{found.episodes:,} episodes{' of each' * bool(baseline)}, seed {seed}"
    source = (
        ("Trials", f"{log} ({found.episodes:,}{' of each' * bool(baseline)})")
        if found.method == "trials"
        else ("Log", log and f"{log} {size}")
    )
    return [
        source,
        problem,
        ("Policy", policy),
        ("Baseline", baseline),
        ("Opponent", opponent),
        ("Played", None if log else played),
        *((label, _in_words(one)) for label, one in _labelled(found).items()),
        *(
            (f"{name}{suffix}", _in_words(part))
            for name, one in found.metrics.items()
            for suffix, part in (
                ("", one),
                (", baseline", one.baseline),
                (", difference", one.difference),
            )
            if part is not None
        ),
    ]


def called(given: object) -> str | None:
    """A policy's name in the output."""
    if given is None or isinstance(given, str | os.PathLike | int | float):
        return None if given is None else str(given)
    return str(getattr(given, "__qualname__", f"the given {type(given).__name__}"))


def _players(policy: Policy) -> str:
    space = policy.nodes.space
    if len(set(space.owner[~space.terminal].tolist())) == 1:
        return ""
    sides = {"max": MAX, "min": MIN}
    playing = [name for name, side in sides.items() if policy.only(side).defined.any()]
    return f", for {playing[0]} against a best response" if len(playing) == 1 else ", for both"


def advice_table(advice: "pl.DataFrame | None", top: int) -> list[list[str]]:
    """A heading row and a row for each move, or nothing."""
    if advice is None or not len(shown := advice.head(top)):
        return []
    rows = [[*map(str, names), f"{seen:,}", f"{share:.1%}"] for *names, seen, share in shown.rows()]
    return [shown.columns, *rows]


def summary(found: Evaluation | LogCertificate, top: int) -> dict[str, object]:
    """The JSON of a result. `top` is the most rows of advice, or of losses, that it lists."""
    names = ["lower", "upper", "about", "confidence", "episodes", "steps", "assumptions"]
    advice = [] if found.advice is None else found.advice.head(top).to_dicts()
    rest: dict[str, object] = {
        "advice": advice,
        "problem": found.problem and describe_problem(found.problem),
    }
    if isinstance(found, LogCertificate):
        rest |= {"log": found.log, "optimum": asdict(found.optimum)}
        return {name: getattr(found, name) for name in names} | rest
    names += ["method", "value", "estimate", "exploitability", "error", "verdict"]
    return {
        **{name: getattr(found, name) for name in (*names, "more_episodes", "notes")},
        "baseline": found.baseline and asdict(found.baseline),
        "difference": found.difference and asdict(found.difference),
        "clipping": found.clipping and asdict(found.clipping),
        "margin": found.margin,
        "metrics": {name: asdict(one) for name, one in found.metrics.items()},
        "opponent": found.inputs.opponent,
        "player": "min" if found.player == MIN else "max",
        "losses": found.losses.head(top).to_dicts() if top and found.exploitability else [],
        **rest,
        **({} if found.inputs.log is None else {"log": found.inputs.log}),
    }


def save(found: Evaluation | LogCertificate, folder: Path, top: int) -> None:
    """Write the report, the summary, and the policy if it was found in a log."""
    from gapless.reporting.page import Block, Facts, Picture, Section, bullets, save_page

    first: list[Block]
    if isinstance(found, LogCertificate):
        title, rest = "What a log proves of", [*_logged_sections(found), *_grounds(found, top)]
        first = [
            f"The optimal value is in {bracket(found.optimum.lower, found.optimum.upper)}, "
            f"{with_confidence(found.confidence)}. The value of the cautious policy below is in "
            f"{_policy_interval(found)}."
        ]
    else:
        title, first = "A policy on", [answer(found), *filter(None, [what_would_decide(found)])]
        if found.evidence is None:
            rest = _played_sections(found, folder, top)
        else:
            rest = _logged_sections(found, found.baseline is not None, found.baseline_policy)
        first += [] if found.exact else [Picture.of(_chart(found))]
        rest += [*_grounds(found, top), Section("Notes", bullets(found.notes))]
    if isinstance(found, LogCertificate) or (found.method == "log" and found.inputs.policy is None):
        is_proved = isinstance(found, LogCertificate) or found.verdict == "better"
        stem = folder / ("policy" if is_proved else "unproved-policy")
        if isinstance(found.policy, Policy):
            write_policy(found.policy, stem.with_suffix(".csv"))
        else:
            found.policy.save(stem.with_suffix(".json"))
    sections = [Section("", [*first, Facts(facts(found))]), *rest]
    name = found.problem.name if found.problem else cast(Evaluation, found).inputs.log
    save_page(folder, f"{title} {name}", sections)
    write_json(folder / "summary.json", strict(summary(found, top)))


def _played_sections(found: Evaluation, folder: Path, top: int) -> "list[Section]":
    from gapless.reporting.policy.report import sections_for

    sections = []
    if found.returns is not None:
        episodes.save_episodes(found.returns, folder)
        names = found.returns["policy"].unique(maintain_order=True).to_list()
        sections += episodes.sections(found.returns, names, found.player, top)
    if found.method in ("log", "trials") or isinstance(found.problem.model, Harness):
        return sections
    # The worth of each difference is worked out for policies that make every move.
    baseline = None if found.inputs.opponent else found.inputs.baseline
    return sections + sections_for(found.problem, found.inputs.policy, baseline)


def _logged_sections(
    found: Evaluation | LogCertificate,
    compared: bool = False,
    baseline: Policy | None = None,
) -> "list[Section]":
    """A policy that is None is the behaviour that made the log."""
    from gapless.reporting.policy.report import sections
    from gapless.reporting.policy.shown import by_log, logged_behaviour

    assert found.evidence is not None
    logged = logged_behaviour(found.evidence, found.problem.nodes)
    policy = found.policy if isinstance(found.policy, Policy) else logged
    shown = by_log(
        found.problem, found.evidence, policy, (baseline or logged) if compared else None
    )
    if logged is shown.policy or logged is shown.baseline:
        shown = replace(shown, remarks=(*shown.remarks, _LOGGED))
    return sections(shown)


def _grounds(found: Evaluation | LogCertificate, top: int) -> "list[Section]":
    from gapless.reporting.page import Grid, Section, bullets
    from gapless.reporting.policy.shown import clipped

    lacking = [list(map(clipped, row)) for row in advice_table(found.advice, top)]
    return [
        Section(ADVICE, [Grid(lacking, len(lacking[0]) - 2)] if lacking else []),
        Section("The certificate assumes", bullets(found.assumptions)),
    ]


def _labelled(found: Evaluation) -> dict[str, Bounds]:
    parts = {
        "Policy value": found,
        "Baseline value": found.baseline,
        "Difference": found.difference,
    }
    return {label: one for label, one in parts.items() if one is not None}


def _in_words(bounds: Bounds) -> str:
    words = bracket(bounds.lower, bounds.upper)
    words += "" if bounds.estimate is None else f", estimated at {number(bounds.estimate)}"
    if (cut := bounds.clipping) is not None:
        words += f", clipped to [{cut.low:.4g}, {cut.high:.4g}]"
        if cut.episodes:
            words += f" in {cut.episodes:,} episodes; unclipped, {number(cut.plain_estimate)}"
    return words


def _chart(found: Evaluation) -> "Chart":
    from gapless.reporting.charts import Chart, Span, Spans

    spans = [
        Span(
            label.removesuffix(" value").lower(),
            one.lower,
            one.upper,
            one.estimate,
            colour,
            bracket(one.lower, one.upper),
        )
        for colour, (label, one) in enumerate(_labelled(found).items())
    ]
    panels = [Spans("value", spans[:2])]
    is_clipped = any(one.clipping for one in _labelled(found).values())
    caption = (
        f"The bars contain the true values{' after any clipping' * is_clipped}, "
        f"{with_confidence(found.confidence)}. A triangle marks an estimate, with no guarantee."
    )
    if found.difference is not None:
        panels.append(Spans("policy less baseline", spans[2:], marks_zero=True))
        side = "left" if found.player == MIN else "right"
        caption += (
            f" The policy is proved better once the difference lies wholly to the {side} of 0."
        )
    return Chart("Intervals", caption, panels)
