"""The commands that judge given policies by their episodes: `evaluate`, `select` and `decide`."""

from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Exit, Option

from gapless._base.errors import SettingError
from gapless.cli import options as arguments
from gapless.cli import output

if TYPE_CHECKING:
    from gapless.evaluation.result import Evaluation

NOT_MET = 1  # the exit status


class Requirement(StrEnum):
    BETTER = "better"
    NO_WORSE = "no-worse"


Source = Annotated[
    str,
    Argument(
        metavar="PROBLEM",
        help="A built-in name, gym:ID, openspiel:GAME, a file, or py:module:name. That may be a "
        "harness: a function run(policy, seed) that returns a number, or a dict of metrics in "
        'which "return" or "cost" decides.',
    ),
]
Margin = Annotated[
    float | None, Option(metavar="M", help="Ask whether the policy is at most this much worse.")
]
Require = Annotated[
    Requirement | None, Option(help="Exit with status 1 unless this is proved of the policy.")
]
Clip = Annotated[
    str | None,
    Option(
        metavar="auto|C",
        help="Clip outliers though a range is declared: as a pilot suggests, or at ±C.",
    ),
]
Binary = Annotated[
    bool,
    Option(
        "--binary",
        help="Each result is 1 or 0. With at most 2,000 episodes, that allows an exact test.",
    ),
]
Minimize = Annotated[bool, Option("--minimize", help="The result is a cost: lower is better.")]
Metrics = Annotated[
    list[str] | None,
    Option(
        "--metric",
        metavar="METRIC",
        help="Bound this too: NAME, 'rate(NAME)', 'quantile(NAME,0.9)', 'worst(return,0.1)' or "
        "NAME=py:module:function. Repeat for more.",
    ),
]
Ranges = Annotated[
    list[str] | None,
    Option(
        "--range",
        metavar="NAME=LOW,HIGH",
        help="Declare the range of the return or a metric, so that it is not clipped.",
    ),
]
Opponent = Annotated[
    str | None,
    Option(
        metavar="POLICY",
        help="In a game, whom to meet: a policy, random, optimal or best-response.",
    ),
]
Side = Annotated[str | None, Option(metavar="max|min", help="Play this seat alone, and not both.")]
Features = Annotated[
    str | None,
    Option(
        metavar="py:MODULE:NAME", help="The feature function that a policy.npz was learned with."
    ),
]
Workers = Annotated[int | None, Option(metavar="N", help="The processes that play.")]
Top = Annotated[int, Option(metavar="N", min=0, help="How many rows to list.")]


def evaluate(
    context: Context,
    source: Source,
    policy: Annotated[
        str,
        Argument(
            metavar="POLICY",
            help="A file with the columns [step,] state, action[, probability]; or random; or "
            "py:module:name, for a function (step, state) or an object with predict.",
        ),
    ],
    baseline: arguments.Baseline = None,
    episodes: Annotated[
        int | None,
        Option(
            metavar="N",
            help="Episodes of each policy: 10,000 where there is no table. With --margin or an "
            "--until flag it is a cap, a million by default. The bounds are tuned to your cap.",
        ),
    ] = None,
    until_width: arguments.UntilWidth = None,
    until_decided: Annotated[
        bool, Option("--until-decided", help="Stop once there is a verdict.")
    ] = False,
    margin: Margin = None,
    require: Require = None,
    clip: Clip = None,
    binary: Binary = False,
    minimize: Minimize = False,
    metrics: Metrics = None,
    ranges: Ranges = None,
    opponent: Opponent = None,
    side: Side = None,
    features: Features = None,
    confidence: arguments.Confidence = 0.95,
    seed: arguments.Seed = 0,
    horizon: arguments.Horizon = None,
    discount: arguments.Discount = None,
    average: arguments.Average = False,
    start: arguments.StartState = None,
    options: arguments.ProblemOptions = None,
    workers: Workers = None,
    ray: arguments.Ray = None,
    timeout: arguments.Timeout = 60.0,
    top: Top = 5,
    out: arguments.Out = None,
    overwrite: arguments.Overwrite = False,
    resume: arguments.Resume = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Find what a policy is worth, and whether it beats a baseline: exactly, or by playing it."""
    from gapless import decisions

    def show(found: "Evaluation") -> None:
        output.print_decision(found, out, top, as_json)

    _check_requirement(require, baseline)
    with output.showing_results_so_far(show, out, overwrite), output.working():
        problem = arguments.load_problem(source, horizon, discount, start, options, average)
        given = _keywords(context, decisions.evaluate)
        found = decisions.evaluate(problem, **given, progress=output.counting_episodes())
    show(found)
    _exit_unless_met(require, found)


def select(
    context: Context,
    source: Source,
    policies: Annotated[
        list[str],
        Argument(
            metavar="POLICIES...",
            help="py:module:name, for a dict of the policies by their names. Or several policies, "
            "each as for evaluate.",
        ),
    ],
    within: Annotated[
        float, Option(metavar="E", help="By how much the winner may fall short of the very best.")
    ] = 0.0,
    constraints: Annotated[
        list[str] | None,
        Option(
            "--constraint",
            metavar="'NAME>=X'",
            help="What the winner must keep, as in 'service>=0.95' or 'rate(crashed)<=0.01'. "
            "Repeat for more.",
        ),
    ] = None,
    episodes: Annotated[
        int | None, Option(metavar="N", help="The most to play, by all the policies together.")
    ] = None,
    clip: Clip = None,
    minimize: Minimize = False,
    metrics: Annotated[
        list[str] | None,
        Option("--metric", metavar="NAME=py:module:function", help="A metric for a constraint."),
    ] = None,
    ranges: Ranges = None,
    opponent: Opponent = None,
    side: Side = None,
    features: Features = None,
    confidence: arguments.Confidence = 0.95,
    seed: arguments.Seed = 0,
    horizon: arguments.Horizon = None,
    discount: arguments.Discount = None,
    start: arguments.StartState = None,
    options: arguments.ProblemOptions = None,
    workers: Workers = None,
    ray: arguments.Ray = None,
    timeout: arguments.Timeout = 60.0,
    top: Top = 10,
    out: arguments.Out = None,
    overwrite: arguments.Overwrite = False,
    resume: arguments.Resume = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Find the best of many policies. It exits with status 1 if the episodes run out first."""
    from gapless import decisions

    def show(found: Any) -> None:
        output.print_selection(found, out, top, as_json)

    with output.showing_results_so_far(show, out, overwrite), output.working():
        problem = arguments.load_problem(source, horizon, discount, start, options)
        given = _keywords(context, decisions.select)
        found = decisions.select(problem, **given, progress=output.counting_episodes())
    show(found)
    if found.best is None:
        raise Exit(NOT_MET)


def decide(
    context: Context,
    trials: Annotated[
        str,
        Argument(
            metavar="TRIALS.csv",
            help="The results, in the order of the trials: a column for each policy, or the "
            "columns policy and return, success or cost. A seed or trial column pairs the rows.",
        ),
    ],
    policy: Annotated[str, Option(metavar="NAME", help="The policy, as the file calls it.")],
    baseline: Annotated[str | None, Option(metavar="NAME", help="What to compare with.")] = None,
    binary: Binary = False,
    planned: Annotated[
        int | None,
        Option(metavar="N", help="The most trials of each that you will run. Fix it beforehand."),
    ] = None,
    value_range: Annotated[
        str | None,
        Option(metavar="LOW,HIGH", help="The range of a result. Without it, outliers are clipped."),
    ] = None,
    margin: Margin = None,
    require: Require = None,
    clip: Clip = None,
    minimize: Minimize = False,
    metrics: Metrics = None,
    ranges: Ranges = None,
    paired: Annotated[
        bool | None, Option("--paired/--unpaired", help="Whether rows with one seed are pairs.")
    ] = None,
    columns: Annotated[
        str | None,
        Option(
            metavar="NAME=COLUMN,…", help="The file's titles for policy, return, cost or trial."
        ),
    ] = None,
    confidence: arguments.Confidence = 0.95,
    top: Top = 5,
    out: arguments.Out = None,
    overwrite: arguments.Overwrite = False,
    as_json: arguments.AsJson = False,
) -> None:
    """Compare two policies by recorded trials. Add rows and ask again as often as you like."""
    from gapless import decisions

    _check_requirement(require, baseline)
    found = decisions.decide(**_keywords(context, decisions.decide))
    output.print_decision(found, out, top, as_json)
    _exit_unless_met(require, found)


def _keywords(context: Context, call: Any) -> dict[str, Any]:
    given = arguments.keywords(context, call)
    clip = {None: False, "auto": True}.get(given["clip"], given["clip"])
    try:
        return given | {"clip": clip if isinstance(clip, bool) else float(clip)}
    except ValueError:
        raise SettingError(f"--clip takes auto or a number. Got {clip!r}.") from None


def _check_requirement(require: Requirement | None, baseline: object) -> None:
    if require is not None and baseline is None:
        raise SettingError("--require needs a --baseline to compare with.")


def _exit_unless_met(require: Requirement | None, found: "Evaluation") -> None:
    if require is None or found.verdict == "better":
        return
    is_tied = found.exact and found.verdict == "undecided"
    if require == Requirement.NO_WORSE and (found.verdict == "no worse" or is_tied):
        return
    output.complain(
        f"The requirement is not met: the policy was not proved {require.replace('-', ' ')}."
    )
    raise Exit(NOT_MET)
