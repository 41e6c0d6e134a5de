"""The arguments that several commands share."""

import inspect
import json
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option

from gapless._base.errors import SettingError

if TYPE_CHECKING:
    from gapless.model.problem import Problem

Source = Annotated[
    str,
    Argument(
        metavar="PROBLEM",
        help="A built-in name, gym:ID, openspiel:GAME, py:module:callable or a file.",
    ),
]
Horizon = Annotated[int | None, Option(metavar="N", help="The moves in an episode.")]
Discount = Annotated[
    float | None,
    Option(metavar="G", help="What a reward is worth one move later; 1 gives the total reward."),
]
Average = Annotated[bool, Option("--average", help="Ask for the long-run reward for each move.")]
StartState = Annotated[str | None, Option(metavar="STATE", help="The start state.")]
ProblemOptions = Annotated[
    list[str] | None,
    Option("--option", metavar="KEY=VALUE", help="An option of the problem. Repeat for more."),
]
Confidence = Annotated[float, Option(metavar="P", help="The chance that all the bounds hold.")]
UntilWidth = Annotated[
    str | None,
    Option(
        metavar="W|P%",
        help="Stop once the bounds are this close, or this share of the value, unless that is 0.",
    ),
]
KnownSupport = Annotated[
    bool,
    Option(
        "--known-support",
        help="Rely on which outcomes each move can have, but not on their chances.",
    ),
]
Seed = Annotated[int, Option(metavar="S", help="Decides all chance.")]
Baseline = Annotated[
    str | None, Option(metavar="POLICY", help="What to compare with, such as the policy in use.")
]
Out = Annotated[Path | None, Option(metavar="DIR", help="Save the results in this folder.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace earlier results.")]
Resume = Annotated[bool, Option("--resume", help="Go on from the checkpoints in --out.")]
AsJson = Annotated[bool, Option("--json", help="Print one JSON object.")]
Workers = Annotated[
    int | None, Option(metavar="N", help="How many runs, or processes for agents, work at once.")
]
Ray = Annotated[str | None, Option(metavar="ADDRESS|local", help="Run on a Ray cluster.")]
Timeout = Annotated[
    float, Option(metavar="SECONDS", help="How long one call to your code may take.")
]
CheckpointEvery = Annotated[float, Option(metavar="SECONDS", help="The time between checkpoints.")]

_OWN_FLAGS = ("horizon", "discount", "average", "start")


def _refuse_average(context: Context, wanted: bool) -> None:
    if wanted:
        from gapless.model.objective import Average

        raise Average.refusal(f"`{context.info_name}`")


NoAverage = Annotated[bool, Option("--average", hidden=True, callback=_refuse_average)]


def keywords(context: Context, call: Callable[..., object]) -> dict[str, Any]:
    """The command's arguments that `call` takes. A flag and its keyword have the same name."""
    taken = inspect.signature(call).parameters
    return {name: value for name, value in context.params.items() if name in taken}


def load_problem(
    source: str,
    horizon: int | None,
    discount: float | None,
    start: str | None,
    options: list[str] | None,
    average: bool = False,
) -> "Problem":
    from gapless.problems.loading import load

    named = key_values(options, "--option")
    for name in named.keys() & {"source", *_OWN_FLAGS}:
        remedy = f"Give it as --{name}." if name in _OWN_FLAGS else "Leave it out."
        raise SettingError(f"{name} is not an --option. {remedy}")
    return load(source, horizon, discount=discount, average=average, start=start, **named)


def key_values(pairs: list[str] | None, flag: str) -> dict[str, Any]:
    """KEY=VALUE pairs. A value is read as JSON where it is JSON, and as text otherwise."""
    values = {}
    for pair in pairs or []:
        key, equals, text = pair.partition("=")
        if not (equals and key.strip()):
            raise SettingError(f"Cannot read {flag} {pair!r}. Write {flag} KEY=VALUE.")
        values[key.strip().replace("-", "_")] = _value(text.strip())
    return values


def _value(text: str) -> Any:
    python_words = {"True": "true", "False": "false", "None": "null"}
    try:
        return json.loads(python_words.get(text, text))
    except ValueError:
        return text
