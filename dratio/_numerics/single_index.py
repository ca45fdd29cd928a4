"""A step, a peak or a wave along an index, which is a linear function of a few features.

The loss is quadratic: each point has a descent and a curvature. Arrays of features have a line for
each feature and a column for each point. The fit is by Gauss and Newton's method, with the height
and some nuisance features projected out.
"""

from dataclasses import replace

import numpy as np

from dratio._core.records import Array, record
from dratio._numerics import glm
from dratio._numerics.profiles import HEIGHT_RIDGE, Profile, slopes_at, values_at

_NUISANCE_RIDGE = 3.0
_FIRST_PRECISION = 3.0
"""The prior on a coefficient of the index, relative to the index's own spread."""
_SPARSITY = 0.3
_LENGTHS = (1.0, 0.4, 0.1)
_SETTLED = 1.0
"""A step that gains less deviance than this ends the fit."""


@record
class Unit:
    profile: Profile
    theta: Array
    """The index's coefficients. The first feature is the constant."""
    height: float = 0.0
    gain: float = 0.0
    """The fall in deviance."""
    degrees: float = 0.0
    """The degrees of freedom that the index uses."""


class IndexFit:
    """The index's features come in `groups`, and a group that the data do not need drops out."""

    def __init__(
        self, features: Array, groups: Array, nuisance: Array, descent: Array, curvature: Array
    ) -> None:
        self.features, self._groups, self._nuisance = features, groups, nuisance
        self._descent, self._curvature = descent.astype(np.float32), curvature.astype(np.float32)
        self._weighted = nuisance * self._curvature
        gram = (self._weighted @ nuisance.T).astype(float)
        self._inverse = np.linalg.inv(gram + np.diag(1e-5 * gram.diagonal() + _NUISANCE_RIDGE))
        self._own = nuisance @ self._descent

    def index(self, theta: Array) -> Array:
        return np.asarray(theta.astype(np.float32) @ self.features)

    def _judged(self, unit: Unit) -> tuple[Unit, Array, Array]:
        """The unit with its best height and its gain, and its index and profile at each point."""
        values = values_at(unit.profile, index := self.index(unit.theta))
        shared = self._inverse @ (crossed := self._weighted @ values)
        spread = float((values * self._curvature) @ values - shared @ crossed)
        spread = max(spread, 0.0) + HEIGHT_RIDGE
        height = float((values @ self._descent - shared @ self._own) / spread)
        return replace(unit, height=height, gain=height**2 * spread), index, values

    def change(self, unit: Unit) -> tuple[Array, Array]:
        """What the unit adds to each point's score, and what the nuisance features then add."""
        own = unit.height * values_at(unit.profile, self.index(unit.theta))
        beta = self._inverse @ (self._own - self._weighted @ own)
        return own, beta.astype(np.float32) @ self._nuisance

    def _linearised(self, unit: Unit, index: Array, values: Array) -> tuple[Array, Array]:
        """The Hessian and the linear term, for the index's coefficients and last the height."""
        lines = np.empty((len(self.features) + 1, len(index)), np.float32)
        np.multiply(self.features, unit.height * slopes_at(unit.profile, index, values), lines[:-1])
        lines[-1] = values
        shared = (crossed := lines @ self._weighted.T) @ self._inverse
        linear = lines @ self._descent - shared @ self._own
        lines *= np.sqrt(self._curvature)
        gram = (lines @ lines.T).astype(float)
        hessian = gram - shared @ crossed.T + np.diag(1e-5 * gram.diagonal())
        hessian[-1, -1] += HEIGHT_RIDGE
        return hessian, linear + hessian[:, :-1] @ unit.theta

    def refined(self, unit: Unit, steps: int, prunes: bool = True) -> Unit:
        """The unit after up to so many steps. If it `prunes`, the groups' priors set themselves."""
        unit, index, values = self._judged(unit)
        for _ in range(steps):
            hessian, linear = self._linearised(unit, index, values)
            scales = np.append(np.full(len(unit.theta), index[:4000].std() + 1e-3), 1.0)
            scales[0] += abs(unit.theta[0])
            hessian, linear = hessian * np.outer(scales, scales), linear * scales
            precisions, degrees = np.full(self._groups.max() + 1, _FIRST_PRECISION), unit.degrees
            if prunes:
                mode, precisions, degrees = glm.tuned_mode(
                    hessian, linear, self._groups, precisions, _SPARSITY
                )
            else:
                prior = np.diag(np.append(precisions[self._groups], 0.0))
                mode = np.linalg.solve(hessian + prior, linear)
            ridge = np.minimum(precisions[self._groups], 1e4) / scales[:-1] ** 2
            step, before = (mode * scales)[:-1] - unit.theta, unit.gain - ridge @ unit.theta**2
            for length in _LENGTHS:
                theta = unit.theta + length * step
                found = self._judged(replace(unit, theta=theta, degrees=degrees))
                if (progress := found[0].gain - ridge @ theta**2 - before) > 0:
                    unit, index, values = found
                    break
            if progress < _SETTLED:
                break
        return unit

    def imitating(self, profile: Profile, index: Array) -> Unit:
        """The unit whose index is nearest to this one, where the profile is not flat."""
        weights = self._curvature / (1 if profile == "wave" else (1 + index * index / 4) ** 2)
        weighted = self.features * weights.astype(np.float32)
        gram = (weighted @ self.features.T).astype(float)
        gram += np.diag(1e-4 * gram.diagonal() + 1e-9)
        return Unit(profile, np.linalg.solve(gram, weighted @ index))
