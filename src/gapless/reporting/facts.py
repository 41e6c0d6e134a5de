"""What the results of every command share."""

from typing import Any

from gapless.model.naming import name_of
from gapless.model.problem import Problem

Fact = tuple[str, str | None]  # a label and its text, which is None where it does not apply


def describe_problem(problem: Problem) -> dict[str, Any]:
    return {
        "name": problem.name,
        "horizon": problem.horizon,
        "discount": problem.discount,
        **({"average": True} if problem.average else {}),
        "options": {name: name_of(value) for name, value in problem.options.items()},
        "hash": problem.fingerprint,
        "notes": list(problem.notes),
    }
