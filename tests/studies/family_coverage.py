"""How often a study's intervals hold the figure of a whole family of problems.

One large study stands for the family. Small ones draw their seeds from it, with replacement, so the
figures that they estimate are known exactly.
"""

from dataclasses import replace

import numpy as np

from gapless.experiments.studies.intervals import mean_interval


def coverage(trends, seeds, studies):
    """For the mean at the middle size, the slope, and the two algorithms' paired difference."""
    first, second = trends
    rng, held = np.random.default_rng(0), []

    def intervals(drawn):
        ours, theirs = first.values[drawn], second.values[drawn]
        return {
            "mean": mean_interval(ours[:, 1]),
            "slope": replace(first, values=ours).slope,
            "difference": mean_interval(ours[:, 1] - theirs[:, 1]),
        }

    whole = intervals(slice(None))
    for _ in range(studies):
        found = intervals(rng.integers(len(first.values), size=seeds))
        held.append([found[name].low <= whole[name].estimate <= found[name].high for name in whole])
    return dict(zip(whole, np.mean(held, axis=0).tolist(), strict=True))
