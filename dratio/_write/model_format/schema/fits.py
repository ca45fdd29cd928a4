"""The schema of fitted ratios and densities."""

from dratio._learn import fits
from dratio._learn.fits import Ignoring
from dratio._learn.learner import OnFeatures
from dratio._numerics.kernels.tiles import KERNELS, Basis, Kernel
from dratio._numerics.kernels.warp import Warp
from dratio._numerics.solvers.link import Link
from dratio._papers.kde.mixture import Density
from dratio._papers.kde.quotient import Quotient
from dratio._papers.kmm.penalised import KmmRatio
from dratio._write.model_format.kinds import Kind

_KMM = ("basis", "matched", "center", "spread", "link", "coefficients", "shares")

KINDS = (
    Kind(
        "kernel",
        Kernel,
        ("name", "bandwidth", "scale", "warp"),
        rules="bandwidth > 0; scale[d] > 0",
        holds=lambda kernel: kernel.name in KERNELS,
    ),
    Kind(
        "column-maps",
        Warp,
        ("columns", "knots", "values"),
        rules="columns[k] int >= 0; knots[k]; values[k]",
    ),
    Kind(
        "kernels",
        Basis,
        ("kernel", "points"),
        build=lambda kernel, points: kernel.at(points),
        rules="points[n, d]",
    ),
    Kind(
        "link",
        Link,
        ("penalty", "cap"),
        rules="cap > 0 inf",
        holds=lambda link: link.penalty in ("l2", "entropy"),
    ),
    Kind(
        "density",
        Density,
        ("centers", "shares", "bandwidth"),
        rules="centers[n, d]; shares[n] >= 0; bandwidth[d] > 0",
    ),
    Kind("on-features", OnFeatures, ("layout", "fit")),
    Kind("ignoring", Ignoring, ("columns", "fit"), rules="columns[k] int >= 0"),
    Kind(
        "kmm-ratio",
        KmmRatio,
        _KMM,
        rules="matched[k] int >= 0; center[k]; spread[k] > 0; coefficients; shares[m] >= 0",
    ),
    Kind("kernel-sum", fits.KernelSum, ("basis", "theta"), rules="theta[basis.size]"),
    Kind("capped", fits.Capped, ("function", "factor", "cap"), rules="factor > 0; cap > 0 inf"),
    Kind("blend", fits.Blend, ("functions", "shares"), rules="functions[n]; shares[n] >= 0"),
    Kind("odds", fits.Odds, ("coefficients", "intercept"), rules="coefficients[d]; intercept"),
    Kind(
        "standardised",
        fits.Standardised,
        ("function", "center", "scale"),
        rules="center[d]; scale[d] > 0",
    ),
    Kind("quotient", Quotient, ("target", "source", "log_floor"), rules="log_floor inf"),
)
