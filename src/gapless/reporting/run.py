"""The results of `learn` as labelled lines of text, as JSON, and as files."""

import io
import json
from collections.abc import Callable, Sequence
from pathlib import Path
from statistics import fmean
from typing import Any

from gapless._base.archives import RESULTS
from gapless._base.storage import write_bytes
from gapless.model.naming import name_of
from gapless.model.policy import Policy
from gapless.reporting.facts import Fact, describe_problem
from gapless.reporting.numbers import bracket, number, strict
from gapless.runs.loops import RECENT_EPISODES
from gapless.runs.run import Run

OUTPUTS = (
    "summary.json",
    "curve.parquet",
    "report.html",
    "policy.csv",
    "policy.npz",
    "mixture.npz",
)


def of_runs(runs: Sequence[Run]) -> list[Fact]:
    """Labelled figures, as means if there are several runs. None marks one that does not apply."""
    first, problem, request = runs[0], runs[0].problem, runs[0].request

    def mean(name: str, words: str = "{}", digits: int = 6) -> str | None:
        values = [getattr(run, name) for run in runs]
        return None if None in values else words.format(number(fmean(values), digits))

    seeds = f"seed {first.seed}" if len(runs) == 1 else f"means over {len(runs)} seeds"
    by_episodes = (first.episodes or problem.horizon) and not request.generative
    played = mean("episodes", "{} episodes, ") if by_episodes else ""
    audited = "{} episodes, within those steps" if request.generative else "{} of those episodes"
    preset = "draws from any state" if request.generative else f"{request.preset} preset"
    picked = ", to save time" if request.regret == "auto" else ""
    no_regret = f"not measured (gap sum only{picked})" if first.gap_sum is not None else None
    rounds = (
        f"{mean('rounds')} with {request.agents} agents, {mean('discarded')} episodes discarded"
    )
    recent = min(RECENT_EPISODES, first.episodes + first.discarded)
    in_audit = ", those of the audit included" * bool(first.audited)
    recent_return = mean("recent_return", f"{{}} over the last {recent} episodes{in_audit}")
    whose = ", of the certificate's policy" if first.certificate else ""
    against = "" if request.opponent is None else f" against {name_of(request.opponent)}"
    return [
        ("Problem", f"{problem.name} ({problem.describe()})"),
        ("Algorithm", f"{first.algorithm}{against}, {preset}, {seeds}"),
        ("Played", f"{played}{mean('steps')} steps in {mean('seconds', digits=2)} s"),
        ("Audit", mean("audited", audited) if first.audited else None),
        ("Certificate", _certificate(first) if len(runs) == 1 else None),
        ("Estimate", _estimate(first) if len(runs) == 1 and first.certificate is None else None),
        ("Optimal value", mean("optimal_value", "{} (exact)")),
        ("Greedy value", mean("greedy_value", "{} (exact), of the learner's own last policy")),
        ("Policy value", mean("policy_value", f"{{}} (exact){whose}")),
        ("Exploitability", mean("exploitability") if problem.is_game else None),
        (
            "Duality regret" if request.regret == "duality" else "Regret",
            mean("regret", "{} (exact)") or no_regret,
        ),
        ("Gap sum", mean("gap_sum")),
        ("Mean return", recent_return if first.policy_value is None else None),
        ("Switches", mean("switches")),
        ("Rounds", rounds if request.agents > 1 else None),
    ]


def by_seed(runs: Sequence[Run]) -> list[list[str]]:
    """A table with a heading row, and a row for each run."""
    count = "steps" if runs[0].request.generative else "episodes"
    columns: dict[str, Callable[[Run], str]] = {
        "seed": lambda run: str(run.seed),
        count: lambda run: f"{getattr(run, count):,}",
        "regret": lambda run: number(run.regret),
        "gap sum": lambda run: number(run.gap_sum),
        "certificate": lambda run: (
            bracket(run.certificate.lower, run.certificate.upper) if run.certificate else "-"
        ),
        "greedy value": lambda run: number(run.greedy_value),
        "certified policy" if runs[0].certificate else "policy value": lambda run: number(
            run.policy_value
        ),
        "mean return": lambda run: number(run.recent_return),
    }
    filled = {name: cell for name, cell in columns.items() if any(cell(run) != "-" for run in runs)}
    return [list(filled), *([cell(run) for cell in filled.values()] for run in runs)]


def assumptions(run: Run) -> list[str]:
    return list(run.certificate.assumptions) if run.certificate else []


def notes(runs: Sequence[Run]) -> list[str]:
    return list(dict.fromkeys(note for run in runs for note in run.notes))


def _certificate(run: Run) -> str:
    proved = run.certificate
    if proved is None:
        return "none"
    about = "V*" if proved.about == "optimal value" else f"the {proved.about}"
    return (
        f"{about} is in {bracket(proved.lower, proved.upper)} with {100 * proved.confidence:.10g}% "
        f"confidence (width {number(proved.width, 3)})"
    )


def _estimate(run: Run) -> str | None:
    if run.estimate is None:
        return None
    ends = " to ".join(number(end) for end in run.estimate if end is not None)
    return f"{ends} (the learner's own, with no guarantee)"


def summary(runs: Sequence[Run]) -> dict[str, Any]:
    first = runs[0]
    method = "exact" if first.regret is not None else None if first.gap_sum is None else "gaps"
    method = "duality" if method == "exact" and first.request.regret == "duality" else method
    return {
        "optimal_value": first.optimal_value,
        "regret_method": method,
        "runs": [run.summary() for run in runs],
        **run_provenance(first),
        "assumptions": assumptions(first),
        "notes": notes(runs),
    }


def save_policy(policy: Any, folder: Path) -> None:
    from gapless.policies.files import write_policy

    if isinstance(policy, Policy):
        write_policy(policy, folder / "policy.csv")
    elif hasattr(policy, "save"):  # random play needs no file, and a file holds no user's code
        policy.save(folder / "policy.npz")


def write_parquet(path: Path, frame: Any, provenance: dict[str, Any]) -> None:
    """The file's metadata holds the `provenance` as JSON, under the key "gapless"."""
    file = io.BytesIO()
    frame.write_parquet(file, metadata={"gapless": json.dumps(strict(RESULTS.stamped(provenance)))})
    write_bytes(path, file.getvalue())


def run_provenance(run: Run) -> dict[str, Any]:
    used = {name: name_of(value) for name, value in run.settings.items()}
    return {
        "problem": describe_problem(run.problem),
        "request": run.request.described(),
        "settings": used,
    }
