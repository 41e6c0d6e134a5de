"""The exact sequential sign test, for pairs of successes and failures.

Only the pairs that differ matter. If the policy is no better, each of those favours it with chance
½ at most. The test keeps the exact distribution of its wins under a fair coin, among the paths that
have not yet stopped. After trial t of N, it removes the highest counts, as long as the mass removed
in all stays within δ·t/N, and it stops if the real count is among them. This is McNemar's (1947)
test, with the spending of error of Lan and DeMets (1983). It is exact, given which pairs differ.
"""

import numpy as np

from gapless._base.arrays import Floats

MOST_PLANNED = 2_000  # beyond this, spending δ evenly over the trials is no better than betting


def proves_better(differences: Floats, planned: int, delta: float) -> bool:
    """From `differences` of 1, 0 or −1 in the order of play. Those past `planned` are not used."""
    from scipy import special

    differences = differences[:planned]
    # A count can be removed only if a test of fixed size would reject it, which is quick to see.
    won, differing = (differences > 0).cumsum(), (differences != 0).cumsum()
    if not np.any((won > 0) & (special.bdtrc(won - 1, differing, 0.5) <= delta)):
        return False
    chances, spent, wins = np.ones(1), 0.0, 0
    for trial, difference in enumerate(differences.tolist(), 1):
        if difference:
            chances, wins = np.convolve(chances, [0.5, 0.5]), wins + (difference > 0)
        while spent + chances[-1] <= delta * trial / planned:
            chances, spent = chances[:-1], spent + chances[-1]
        if wins >= len(chances):
            return True
    return False
