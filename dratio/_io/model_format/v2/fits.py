"""Fitted ratios and densities."""

from dratio._io.model_format.kinds import Kind
from dratio._methods import fits
from dratio._methods.kde.mixture import Density
from dratio._methods.kde.quotient import Quotient
from dratio._methods.kmm.penalised import KmmRatio
from dratio._methods.learner import OnFeatures
from dratio._numerics.kernels.tiles import Basis, Kernel
from dratio._numerics.kernels.warp import Warp
from dratio._numerics.solvers.dual import Link

_KMM = ("basis", "matched", "center", "spread", "link", "coefficients", "shares")

KINDS = (
    Kind("kernel", Kernel, ("name", "bandwidth", "scale", "warp")),
    Kind("column-maps", Warp, ("columns", "knots", "values")),
    Kind("kernels", Basis, ("kernel", "points"), build=lambda kernel, points: kernel.at(points)),
    Kind("link", Link, ("penalty", "cap")),
    Kind("density", Density, ("centers", "shares", "bandwidth")),
    Kind("on-features", OnFeatures, ("layout", "fit")),
    Kind("kmm-ratio", KmmRatio, _KMM),
    Kind("kernel-sum", fits.KernelSum, ("basis", "theta")),
    Kind("capped", fits.Capped, ("function", "factor", "cap")),
    Kind("blend", fits.Blend, ("functions", "shares")),
    Kind("odds", fits.Odds, ("coefficients", "intercept")),
    Kind("standardised", fits.Standardised, ("function", "center", "scale")),
    Kind("quotient", Quotient, ("target", "source", "log_floor")),
)
