"""`gapless certify`, which bounds values from a log of past episodes."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Context, Option

from gapless._base.errors import SettingError
from gapless.cli import options as arguments
from gapless.cli.output import print_decision, working


def certify(
    context: Context,
    log: Annotated[
        Path,
        Argument(
            metavar="LOG",
            help="CSV, xlsx, Parquet, JSON lines or minari:ID. Columns: state, action, reward or "
            "cost, and any of episode, step, time, next_state, terminated, truncated, done, "
            "valid, propensity.",
        ),
    ],
    like: Annotated[
        str | None,
        Option(metavar="PROBLEM", help="Take its states, actions and ranges, not its chances."),
    ] = None,
    policy: Annotated[
        str | None,
        Option(
            "--policy",
            metavar="POLICY",
            help="A file, random, or py:module:function, which is called with (step, state) and "
            "returns an action or {action: probability}. With no --states, it may be column:NAME, "
            "which holds the policy's chance of each logged action.",
        ),
    ] = None,
    baseline: Annotated[
        str | None,
        Option(
            metavar="POLICY|logged",
            help="What to compare with; logged is whatever made the log. Without --policy, "
            "look for a safe improvement on it.",
        ),
    ] = None,
    columns: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=COLUMN,...",
            help="The log's own names, as in state=x+y,action=move,ignore=weight.",
        ),
    ] = None,
    endings: Annotated[
        Literal["real", "time-limit"] | None,
        Option(help="Why episodes stop, where the log cannot tell."),
    ] = None,
    reset_states: Annotated[
        bool | None,
        Option(
            "--reset-states/--no-reset-states",
            help="Whether an episode's last next state is already that of the reset.",
        ),
    ] = None,
    one_run: Annotated[
        bool | None,
        Option("--one-run/--fresh-starts", help="Whether the episodes are chunks of one run."),
    ] = None,
    padded: Annotated[
        bool, Option("--padded", help="Take whatever follows an episode's end as padding.")
    ] = False,
    autoreset_rows: Annotated[
        bool | None,
        Option(
            "--autoreset-rows/--no-autoreset-rows",
            help="Whether the row after each stop is a vector environment's reset.",
        ),
    ] = None,
    late_rewards: Annotated[
        bool | None,
        Option(
            "--late-rewards/--no-late-rewards",
            help="Whether each row holds the reward of the move before it.",
        ),
    ] = None,
    assume: Annotated[
        list[str] | None,
        Option(
            metavar="markov|independent|complete",
            help="Take this as true, even if the log refutes it. The answer then says so.",
        ),
    ] = None,
    least_propensity: Annotated[
        float | None,
        Option(metavar="P", help="With no --states: the least chance that any action ever had."),
    ] = None,
    known_support: arguments.KnownSupport = False,
    deterministic: Annotated[
        bool | None,
        Option("--deterministic/--no-deterministic", help="Whether each move has one outcome."),
    ] = None,
    states: Annotated[
        str | None,
        Option(
            metavar="N|A,B,...",
            help="Without --like: every possible state. For two columns: 3+low,high. Leave it out "
            "if the states cannot be listed.",
        ),
    ] = None,
    actions: Annotated[
        str | None, Option(metavar="N|A,B,...", help="Without --like: every possible action.")
    ] = None,
    terminal: Annotated[
        str | None, Option(metavar="A,B,...", help="Without --like: where episodes end.")
    ] = None,
    min_states: Annotated[
        str | None, Option(metavar="A,B,...", help="Without --like: where min moves, in a game.")
    ] = None,
    reward_range: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="The least and greatest reward.")
    ] = None,
    value_range: Annotated[
        str | None, Option(metavar="LOW,HIGH", help="The least and greatest return from any step.")
    ] = None,
    noisy_rewards: Annotated[
        bool | None,
        Option(
            "--noisy-rewards/--fixed-rewards",
            help="Whether the same state, action and next state can pay different rewards.",
        ),
    ] = None,
    horizon: arguments.Horizon = None,
    discount: arguments.Discount = None,
    average: arguments.NoAverage = False,
    start: arguments.StartState = None,
    options: arguments.ProblemOptions = None,
    confidence: arguments.Confidence = 0.95,
    seed: arguments.Seed = 0,
    timeout: arguments.Timeout = 60.0,
    top: Annotated[int, Option(metavar="N", min=0, help="How many pairs to list.")] = 5,
    out: arguments.Out = None,
    overwrite: arguments.Overwrite = False,
    as_json: arguments.AsJson = False,
) -> None:
    """From a log alone, compare a policy with a baseline, or bound the optimal value.

    With no --states and no --like, a state may be any columns, as in --columns state=age+visits. A
    function then gets their values as a tuple. The log needs a propensity column: the chance that
    the logged action had.

    --out saves report.html, and any policy that was found as policy.csv or policy.json. The
    name begins with unproved- if it was not proved better. To act on one in Python, call
    gapless.load_policy(FILE)(step, state).
    """
    from gapless import api

    if options and like is None:
        raise SettingError("An --option belongs to a problem. Add --like PROBLEM, or leave it out.")
    given = arguments.keywords(context, api.certify) | {"columns": ",".join(columns or ())}
    with working():
        if like is not None:
            problem = arguments.load_problem(like, horizon, discount, start, options)
            given |= {"like": problem, "start": None}
        found = api.certify(**given)
    print_decision(found, out, top, as_json)
