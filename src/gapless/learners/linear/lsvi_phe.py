"""LSVI-PHE (Ishfaq and others 2021): the best of several regressions on perturbed histories.

Each regression adds N(0, beta²) to every past target, and N(0, beta²/ridge) to every coordinate of
the point that the ridge pulls toward. U is the greatest of their Q, clipped to the value range, so
it is optimistic with no bonus. Checked against the agent `LSVI_PHE` in the public code for neural
networks. The `paper` constants are not checked against the paper.

Departures. Such a regression is normal, about the unperturbed one and with covariance beta²·Σ⁻¹.
So it is drawn as in `rlsvi`, at a cost that does not grow with the history, and has that module's
departures. On a game, L is the least Q over the same perturbations, and min plays argmin L.

The paper writes H for N, σ for beta, λ for ridge, Λ for Σ, and M for `draws`.
"""

import math
from statistics import NormalDist

from pydantic import Field

from gapless.learners.linear.learner import LsviLearner, noise_scale
from gapless.learners.linear.rlsvi import RlsviMemory, RlsviSettings, randomised


class LsviPheSettings(RlsviSettings):
    draws: int | None = Field(None, ge=1, le=10**7, description="the regressions of each step")


class LsviPhe(LsviLearner):
    """Least-squares value iteration on perturbed histories (Ishfaq and others 2021)."""

    settings_type = LsviPheSettings

    def build(self) -> RlsviMemory:
        dimension, horizon = self.dimension, self.horizon
        beta = self.setting(
            "beta", paper=horizon * math.sqrt(dimension), practical=0.25 * noise_scale(self)
        )
        ridge = self.setting("ridge", paper=1.0, practical=0.1 / horizon)
        enough = paper_draws(dimension, 1 - self.plan.confidence)
        draws = self.setting("draws", paper=enough, practical=4)
        return randomised(self, beta, ridge, draws=draws, clips=True)


def paper_draws(dimension: int, delta: float) -> int:
    """d·log(δ/9)/log Φ(1), where Φ(1) is the chance that one draw falls short of one deviation."""
    return math.ceil(dimension * math.log(delta / 9) / math.log(NormalDist().cdf(1)))
