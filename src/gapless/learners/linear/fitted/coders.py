"""The default features of a vector, for one state or for all at once. Each has length 1."""

import itertools
import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from gapless._base.archives import shaped
from gapless._base.arrays import Arrays, Floats
from gapless._base.limits import require_memory
from gapless.learners.linear.feature_maps import require_block
from gapless.learners.linear.fitted.reading import Singles
from gapless.model.features import RADIAL_SPREAD
from gapless.model.ridge import FEWER_FEATURES

# As arrays, which NumPy takes faster than numbers. The last is the logarithm of a bump's least
# height, since subnormal numbers would slow BLAS down.
_ZERO, _ONE, _FAINTEST = (np.array(number, np.float32) for number in (0, 1, -20))
_SLIVER = 1e-3  # of an axis; states that keep within this would all have the same features
_LONG_WAVE, _SHORT_WAVE = 0.3, 1.5  # wave numbers, in inverse standard deviations of the states


@dataclass(frozen=True, eq=False)
class Coder:
    """A point x is first moved to (x − origin)·scale."""

    origin: Singles  # [axes]
    scale: Singles

    @property
    def size(self) -> int:
        raise NotImplementedError

    def __call__(self, points: Singles) -> Singles:
        """From [axes] to [size], or from [points, axes] to [points, size]."""
        raise NotImplementedError

    def rescaled(self, points: Singles) -> Self:
        """With the scales that these points call for. It is this very coder if none changes."""
        raise NotImplementedError

    def arrays(self) -> Arrays:
        fields = {name: np.asarray(getattr(self, name)) for name in self.__dataclass_fields__}
        return {**fields, "coder": np.array(type(self).__name__)}

    @staticmethod
    def restored(saved: Arrays) -> "Coder":
        origin = shaped(saved["origin"], np.float32, None)
        placing = origin, shaped(saved["scale"], np.float32, len(origin))
        if saved["coder"] == Waves.__name__:
            return Waves(*placing, shaped(saved["waves"], np.float32, len(origin) + 1, None))
        kind = {each.__name__: each for each in (Bumps, Tiles)}[str(saved["coder"])]
        corners = shaped(saved["corners"], np.float64, 2, len(origin))
        return kind(*placing, corners, int(saved["grid"]), int(saved["tilings"]))


@dataclass(frozen=True, eq=False)
class Grid(Coder):
    """A grid between two corners. Where they are infinite or far too wide, the states set them."""

    corners: Floats  # [2, axes]
    grid: int
    tilings: int

    def __post_init__(self) -> None:
        if self.grid < 2 or self.tilings < 1:
            raise ValueError("the grid is empty")
        require_block(min(self.size, 10**18))

    @classmethod
    def between(cls, corners: Floats, grid: int, tilings: int = 1) -> Self:
        blank = np.zeros(corners.shape[1], np.float32)
        return cls(blank, blank, corners, grid, tilings).rescaled(blank[None])

    @property
    def size(self) -> int:
        return self.tilings * self.grid ** len(self.origin)

    def rescaled(self, points: Singles) -> Self:
        seen = _extremes(points).clip(*self.corners)
        is_loose = (seen[0] < seen[1]) & (
            seen[1] - seen[0] < _SLIVER * np.diff(self.corners.T)[:, 0]
        )
        ends = np.where(np.isinf(self.corners) | is_loose, seen, self.corners)
        origin, scale = ends[0].astype(np.float32), _inverse(ends[1] - ends[0])
        is_same = np.array_equal(origin, self.origin) and np.array_equal(scale, self.scale)
        return self if is_same else replace(self, origin=origin, scale=scale)

    def _spots(self, points: Singles) -> Singles:
        """From 0 to 1 on each axis."""
        return np.minimum(np.maximum((points - self.origin) * self.scale, _ZERO), _ONE)


class Bumps(Grid):
    """Gaussian bumps at the points of the grid."""

    def __call__(self, points: Singles) -> Singles:
        spots, (slopes, offsets) = self._spots(points), self._exponents
        heights = np.concatenate([spots, spots * spots], axis=-1).dot(slopes)
        heights += offsets
        np.maximum(heights, _FAINTEST, out=heights)
        return _of_length_one(np.exp(heights, out=heights))

    @cached_property
    def _exponents(self) -> tuple[Singles, Singles]:
        """−c·‖x − centre‖², multiplied out so that BLAS can find it."""
        line = np.linspace(0, 1, self.grid, dtype=np.float32)
        centres = np.array(list(itertools.product(line, repeat=len(self.origin))))
        curvature = ((self.grid - 1) / RADIAL_SPREAD) ** 2 / 2
        slopes = np.vstack([2 * centres.T, -np.ones_like(centres.T)])
        return curvature * slopes, -curvature * (centres**2).sum(axis=1)


class Tiles(Grid):
    """Staggered grids, in each of which a point lies in one tile."""

    def __call__(self, points: Singles) -> Singles:
        axis, tiling = np.arange(len(self.origin)), np.arange(self.tilings)
        shifts = (tiling[:, None] * (2 * axis + 1) % self.tilings + 0.5) / self.tilings
        places = ((self.grid - 1) * self._spots(points)[..., None, :] + shifts).astype(int)
        tiles = places @ self.grid**axis + tiling * self.grid ** len(axis)
        codes = np.zeros((*points.shape[:-1], self.size), np.float32)
        np.put_along_axis(codes, tiles, self.tilings**-0.5, axis=-1)
        return codes


@dataclass(frozen=True, eq=False)
class Waves(Coder):
    """Random Fourier features (Rahimi and Recht 2007), long waves and short, and a constant."""

    waves: Singles  # [axes + 1, size]; the last row holds the phases

    @staticmethod
    def drawn(axes: int, size: int, rng: np.random.Generator) -> "Waves":
        require_memory(12 * axes * size, "the random features", FEWER_FEATURES)
        lengths = np.exp(rng.uniform(math.log(_LONG_WAVE), math.log(_SHORT_WAVE), size))
        phases = rng.uniform(0, 2 * math.pi, size)
        waves = np.vstack([rng.normal(size=(axes, size)) * lengths, phases]).astype(np.float32)
        waves[:, 0] = 0
        return Waves(np.zeros(axes, np.float32), np.zeros(axes, np.float32), waves)

    @property
    def size(self) -> int:
        return self.waves.shape[1]

    def __call__(self, points: Singles) -> Singles:
        angles = ((points - self.origin) * self.scale) @ self.waves[:-1]
        angles += self.waves[-1]
        return _of_length_one(np.cos(angles, out=angles))

    def rescaled(self, points: Singles) -> Self:
        """Each axis counts by its range, and all together then have a variance of 1."""
        low, high = _extremes(points)
        scale, some = _inverse(high - low), points[:: 1 + len(points) // 10_000]
        spread = math.sqrt(((some - low) * scale).var(axis=0).sum()) or 1.0
        origin = some.mean(axis=0, dtype=np.float64).astype(np.float32)
        return replace(self, origin=origin, scale=scale / np.float32(spread))


def _extremes(points: Singles) -> Floats:
    return np.array([points.min(axis=0), points.max(axis=0)], np.float64)


def _inverse(lengths: Floats) -> Singles:
    """An axis with no length counts for nothing."""
    return (1 / np.where(lengths > 1e-15, lengths, np.inf)).astype(np.float32)


def _of_length_one(codes: Singles) -> Singles:
    if codes.ndim == 1:
        codes /= math.sqrt(codes.dot(codes))
    else:
        codes /= np.sqrt(np.vecdot(codes, codes))[:, None]
    return codes
