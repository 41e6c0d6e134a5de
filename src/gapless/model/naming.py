"""Names for the options of a problem or a run, by which saved results say what they came from."""

import hashlib
from collections.abc import Mapping, Set
from pathlib import Path
from typing import Any

import numpy as np

from gapless.model.policy import Policy


def name_of(value: Any) -> Any:
    """A setting as JSON. Code is given by its name, and an array or a policy by a hash."""
    if value is None or isinstance(value, str | bool | int | float):
        return value
    if isinstance(value, np.generic):
        return value.item()
    if isinstance(value, list | tuple):
        return [name_of(item) for item in value]
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: name_of(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | Policy):
        if isinstance(value, Policy):
            value.check()
        array = value if isinstance(value, np.ndarray) else value.slot_weights()
        return f"{type(value).__name__} {hashlib.sha256(array.tobytes()).hexdigest()[:16]}"
    if isinstance(value, Path):
        return str(value)
    named = value if hasattr(value, "__qualname__") else type(value)
    name = f"py:{named.__module__}:{named.__qualname__}"
    if isinstance(value, Mapping | Set):  # which JSON cannot hold
        items = value.items() if isinstance(value, Mapping) else value
        return " ".join([name, *sorted(repr(name_of(item)) for item in items)])
    return name
