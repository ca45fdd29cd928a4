"""The kernel estimators other than KMM."""

from typing import Any

import numpy as np

from dratio._api import options
from dratio._api.base import RatioEstimator
from dratio._papers.centers import Centers
from dratio._papers.kde.quotient import QuotientLearner
from dratio._papers.kliep import KliepLearner
from dratio._papers.ulsif import UlsifLearner
from dratio._read.files.read import opened


def _centers(count: int, given: Any) -> Centers:
    options.count("n_centers", count)
    return Centers(count, None if given is None else opened(given, "centers"))


class ULSIF(RatioEstimator):
    """Unconstrained least-squares importance fitting: a ridge fit of kernels at target rows.

    Tuning is by closed-form leave-one-out on up to 10,000 rows a side. The fit uses every row.

    Parameters
    ----------
    bandwidth, alpha : "auto", a number, or a list to choose from
    relative : float
        RuLSIF's share a: estimate target / (a target + (1 - a) source), which is at most 1/a.
    n_centers : int
        The number of kernels.
    centers : rows, optional
        Use these, and not a random `n_centers` of the target's rows.
    normalize : "auto" or bool
        Rescale to a mean of 1 over the source. "auto" does, except for a relative ratio.
    scale, max_weight, random_state
        As in `KMM`.
    """

    def __init__(
        self,
        *,
        bandwidth: Any = "auto",
        alpha: Any = "auto",
        relative: float = 0.0,
        n_centers: int = 100,
        centers: Any = None,
        normalize: bool | str = "auto",
        scale: Any = "auto",
        max_weight: float | None = 1000.0,
        random_state: Any = 0,
    ) -> None:
        self.bandwidth = bandwidth
        self.alpha = alpha
        self.relative = relative
        self.n_centers = n_centers
        self.centers = centers
        self.normalize = normalize
        self.scale = scale
        self.max_weight = max_weight
        self.random_state = random_state

    def _learner(self) -> UlsifLearner:
        options.positives("alpha", self.alpha, "auto")
        options.number("relative", self.relative, high=1, closed=True)
        options.choice("normalize", self.normalize, "auto", True, False)
        return UlsifLearner(
            bandwidth=options.bandwidths(self.bandwidth),
            alphas=None if isinstance(self.alpha, str) else np.atleast_1d(self.alpha),
            relative=self.relative,
            centers=_centers(self.n_centers, self.centers),
            rescale=self.relative == 0 if self.normalize == "auto" else bool(self.normalize),
            scale=options.scale(self.scale),
            cap=options.feasible_cap(self.max_weight),
        )


class KLIEP(RatioEstimator):
    """The sum of kernels at target rows under which the target is likeliest.

    It uses every source row and a random 10,000 of the target's. The parameters are as in `ULSIF`.
    """

    def __init__(
        self,
        *,
        bandwidth: Any = "auto",
        n_centers: int = 100,
        centers: Any = None,
        scale: Any = "auto",
        max_weight: float | None = 1000.0,
        random_state: Any = 0,
    ) -> None:
        self.bandwidth = bandwidth
        self.n_centers = n_centers
        self.centers = centers
        self.scale = scale
        self.max_weight = max_weight
        self.random_state = random_state

    def _learner(self) -> KliepLearner:
        return KliepLearner(
            bandwidth=options.bandwidths(self.bandwidth),
            centers=_centers(self.n_centers, self.centers),
            scale=options.scale(self.scale),
            cap=options.feasible_cap(self.max_weight),
        )


class KDERatio(RatioEstimator):
    """The quotient of two sparse KDEs with one bandwidth. It suits a few dimensions only.

    Parameters
    ----------
    n_components : int
        The most kernels in each density.
    bandwidth, scale, max_weight, random_state
        As in `ULSIF`.
    """

    def __init__(
        self,
        *,
        n_components: int = 200,
        bandwidth: Any = "auto",
        scale: Any = "auto",
        max_weight: float | None = 1000.0,
        random_state: Any = 0,
    ) -> None:
        self.n_components = n_components
        self.bandwidth = bandwidth
        self.scale = scale
        self.max_weight = max_weight
        self.random_state = random_state

    def _learner(self) -> QuotientLearner:
        options.count("n_components", self.n_components)
        return QuotientLearner(
            components=self.n_components,
            bandwidth=options.bandwidths(self.bandwidth),
            scale=options.scale(self.scale),
            cap=options.feasible_cap(self.max_weight),
        )
