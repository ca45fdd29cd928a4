"""A cheap guess at which variables of a `BoxQP` end at a bound, for many values of kappa.

Douglas-Rachford splitting alternates between the quadratic and the box. Its matrix does not
depend on kappa, so it is inverted once, and a step is one product. A few dozen steps spare the
active-set solver most of its factorisations. The guess affects only the speed.
"""

import numpy as np
from scipy.linalg import blas, lapack

from dratio._core.records import Array, record
from dratio._numerics.kernels.tiles import single
from dratio._numerics.solvers.qp import BoxQP

_MOST_ROWS = 2500
_SINGULAR = 3e-6
"""With a typical eigenvalue below this, few variables are free and factorising is cheap."""
_STEPS = 50
_RELAXATION = 1.8


@record
class Splitting:
    damped: Array
    """rho (K + rho I)^-1 in float32. The lower triangle alone is read."""
    factor: Array
    """The lower Cholesky factor of K + rho I."""
    upper: Array

    @classmethod
    def of(cls, qp: BoxQP) -> "Splitting | None":
        size = len(qp.upper)
        if size > _MOST_ROWS:
            return None
        factor, failed = lapack.dpotrf(qp.gram + 1e-10 * np.eye(size), lower=True)
        if failed or (eigenvalue := np.exp(2 * np.log(np.diag(factor)).mean())) < _SINGULAR:
            return None
        rho = 3 * float(eigenvalue)
        factor, _ = lapack.dpotrf(qp.gram + rho * np.eye(size), lower=True)
        damped = single(rho * lapack.dpotri(factor, lower=True)[0].T).T
        return cls(damped, factor, qp.upper)

    def guess(self, kappa: Array) -> Array:
        linear = lapack.dpotrs(self.factor, kappa, lower=True)[0].astype(np.float32)
        upper = self.upper.astype(np.float32)
        state = np.minimum(upper, 1 / len(upper))
        for _ in range(_STEPS):
            inside = np.minimum(np.maximum(state, 0), upper)
            free = blas.ssymv(1.0, self.damped, 2 * inside - state, 1.0, linear, lower=True)
            state += _RELAXATION * (free - inside)
        return np.where(state >= upper, self.upper, np.maximum(state, 0))
