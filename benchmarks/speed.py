"""Kernel sums, QPs and whole fits, each beside its peer with the same number of threads."""

import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import dask.array as da
import numpy as np
from scipy import sparse
from scipy.spatial.distance import pdist
from sklearn.metrics.pairwise import rbf_kernel

import dratio
from benchmarks import datasets, peers
from benchmarks.harness import apart, main, peak_bytes, table, timed


def _kernel_rows() -> list[list[Any]]:
    from dratio._numerics.kernels import compiled, fused

    square = np.ones((2000, 2000), "float32")
    flops = 2 * 2000**3 / timed(lambda: square @ square, 5)[0]
    tile = -np.ones(256 * 256, "float32")
    exps = tile.size / timed(lambda: compiled.gaussian(-tile), 500)[0]
    shape = "AVX-512" if fused.shape() == fused.AVX512 else "AVX2"
    print(
        f"This core: {flops / 1e9:.0f} GFLOP/s of float32 GEMM, and {exps / 1e9:.1f} billion exp2 "
        f"a second. The fused kernel has its {shape} shape.\n"
    )
    rows = []
    for d, m in ((10, 200_000), (54, 200_000), (784, 50_000)):
        points, data = datasets.gaussians(500, m, d)
        ours = theirs = np.inf
        for _ in range(5):  # They take turns, as speed drifts.
            seconds, wanted = timed(
                lambda p=points, x=data, d=d: rbf_kernel(p, x, 0.5 / d).mean(axis=1)
            )
            theirs = min(theirs, seconds)
            seconds, found = timed(partial(dratio.kernel_mean, points, data, d**0.5), 3)
            ours = min(ours, seconds)
        rate = 500 * m / ours
        rows.append(
            [
                d,
                ours,
                theirs,
                theirs / ours,
                np.abs(found / wanted - 1).max(),
                rate / 1e9,
                f"{rate * 2 * d / flops:.0%}",
                f"{rate / exps:.0%}",
            ]
        )
    return rows


def kernel_mean(_: Path | None) -> None:
    table(
        [
            "d",
            "dratio, s",
            "scikit-learn, s",
            "Speed-up",
            "Relative error",
            "Billion pairs/s",
            "Of GEMM limit",
            "Of exp limit",
        ],
        apart(_kernel_rows),
    )


def _qp_peers(gram: np.ndarray) -> dict[str, Callable[[np.ndarray, float], np.ndarray]]:
    """Each takes kappa and a tolerance, and solves the paper's QP."""
    import cvxopt
    import osqp
    import piqp

    n = len(gram)
    low, high, mean = n**-0.5, 2 - n**-0.5, np.full((1, n), 1 / n)
    rows, upper = (
        sparse.vstack([sparse.eye(n), mean], format="csc"),
        sparse.triu(gram, format="csc"),
    )
    both = sparse.vstack([rows, -rows]).tocoo()
    limits = np.append(np.zeros(n), low), np.append(np.full(n, 1000.0), high)

    def by_piqp(kappa: np.ndarray, tolerance: float) -> np.ndarray:
        solver = piqp.DenseSolver()
        solver.settings.eps_abs = solver.settings.eps_rel = solver.settings.eps_duality_gap_rel = (
            tolerance
        )
        solver.setup(
            gram.T,
            -kappa,
            None,
            None,
            mean,
            np.array([low]),
            np.array([high]),
            limits[0][:n],
            limits[1][:n],
        )
        solver.solve()
        return solver.result.x

    def by_osqp(kappa: np.ndarray, tolerance: float) -> np.ndarray:
        solver = osqp.OSQP()
        solver.setup(
            upper,
            -kappa,
            rows,
            *limits,
            eps_abs=tolerance,
            eps_rel=tolerance,
            max_iter=10**5,
            verbose=False,
        )
        return solver.solve(raise_error=False).x

    def by_cvxopt(kappa: np.ndarray, tolerance: float) -> np.ndarray:
        """With dense constraints, as adapt poses it."""
        data = gram, -kappa, both.toarray(), np.concatenate([limits[1], -limits[0]])
        options = {"show_progress": False, "abstol": tolerance, "reltol": tolerance}
        return np.ravel(cvxopt.solvers.qp(*map(cvxopt.matrix, data), options=options)["x"])

    return {"PIQP": by_piqp, "OSQP": by_osqp, "cvxopt": by_cvxopt}


def _loosest(solve: Callable[[float], np.ndarray], exact: np.ndarray) -> float:
    """The loosest tolerance at which a peer's weights are within 0.01 of ours."""
    return next(
        (t for t in 10.0 ** np.arange(-3, -13, -1) if np.abs(solve(t) - exact).max() < 1e-2), 1e-13
    )


def _qp_rows(folder: Path | None, peer_names: tuple[str, ...]) -> tuple[list[Any], list[Any]]:
    from dratio._numerics.solvers import box
    from dratio._numerics.solvers.qp import BoxQP
    from dratio._numerics.solvers.splitting import Splitting

    source, target, _ = datasets.paper_split("CovType", folder, 0)
    gamma = 0.5 / np.median(pdist(source)) ** 2
    gram, parts = rbf_kernel(source, gamma=gamma), np.split(target, 20)
    means = [rbf_kernel(source, part, gamma).mean(axis=1) for part in parts]
    qp = BoxQP(gram, np.full(500, 2.0), 500**-0.5, 2 - 500**-0.5)
    guess = Splitting.of(qp).guess
    ours, solved = timed(lambda: [box.solve(qp, k, start=guess(k)) for k in means[:8]], 5)
    rows = [["dratio", ours * 125, 1.0, f"residual {max(s.residual for s in solved):.0e}"]]
    solvers = {name: _qp_peers(gram)[name] for name in peer_names}
    tolerances = {}
    for name, solve in solvers.items():
        tolerances[name] = _loosest(partial(solve, 500 * means[0]), 500 * solved[0].x)
        theirs, found = timed(
            lambda s=solve, t=tolerances[name]: [s(500 * kappa, t) for kappa in means[:8]], 2
        )
        rows.append(
            [
                name,
                theirs * 125,
                theirs / ours,
                f"{np.abs(np.array(found) - [500 * s.x for s in solved]).max():.0e}",
            ]
        )

    def by_hand() -> np.ndarray:
        rbf_kernel(source, gamma=0.5 / np.median(pdist(source)) ** 2)
        kappas = (500 * rbf_kernel(source, part, gamma).mean(axis=1) for part in parts)
        return np.mean([solvers["PIQP"](kappa, tolerances["PIQP"]) for kappa in kappas], axis=0)

    theirs = timed(by_hand, 3)[0]
    chunked = da.from_array(target, (len(parts[0]), -1))
    wholes = []
    for label, data in (("Dask chunks", chunked), ("n_members, in memory", target)):
        ours = timed(partial(dratio.EnsembleKMM.paper().fit, source, X_target=data), 7)[0]
        wholes.append([label, ours, theirs, theirs / ours])
    return rows, wholes


def qp(folder: Path | None) -> None:
    one, _ = apart(_qp_rows, folder, ("PIQP", "OSQP", "cvxopt"))
    table(["Solver", "ms a QP", "Times dratio's", "Largest difference in a weight"], one)


def ensemble(folder: Path | None) -> None:
    """The paper's 20 members on CovType, on one core."""
    _, wholes = apart(_qp_rows, folder, ("PIQP",))
    table(["Members from", "dratio, s", "scikit-learn kernels and PIQP, s", "Speed-up"], wholes)


def _default_fit(rows: int, width: int, spread: float, shift: float) -> list[Any]:
    source, target = np.random.default_rng(0).standard_normal((2, rows, width))
    target = spread * target + shift
    dratio.KMM().fit(source[:1000], X_target=target[:200_000])
    seconds, model = timed(lambda: dratio.KMM().fit(source, X_target=target))
    ratio = np.exp((source**2 - ((source - shift) / spread) ** 2).sum(axis=1) / 2)
    problem = f"{rows:,} a side, d = {width}: {spread} N(0, 1) + {shift}"
    return [problem, seconds, datasets.score(model.weights_, ratio)]


def tuning(_: Path | None) -> None:
    """`KMM()` on a normal source, against a target with this spread and shift in each column."""
    cases = (1000, 8, 1, 0.2), (500_000, 10, 0.9, 0.25), (500_000, 10, 1, 0.2)
    table(["Problem", "s", "Error"], [apart(_default_fit, *case, threads=2) for case in cases])


def _fit(name: str, n: int, m: int, d: int, repeats: int) -> tuple[float, float]:
    source, target = datasets.gaussians(n, m, d)

    def fit(n: int, m: int) -> Any:
        if name == "skada":
            return peers.skada(source[:n], target[:m])
        return (dratio.KMM.paper() if name == "paper" else dratio.KMM()).fit(
            source[:n], X_target=target[:m]
        )

    fit(100, 200)
    return timed(partial(fit, n, m), repeats)[0], peak_bytes() / 1e9


def against_skada(_: Path | None) -> None:
    cases = [("paper", 1000, 500_000, 10), ("default", 500, 50_000, 54)]
    rows = []
    for name, *shape in cases:
        ours, theirs = (apart(_fit, who, *shape, 3, threads=2) for who in (name, "skada"))
        rows.append(
            [
                name,
                "{:,} x {:,}, d = {}".format(*shape),
                *ours,
                *theirs,
                theirs[0] / ours[0],
                theirs[1] / ours[1],
            ]
        )
    table(
        ["KMM", "Size", "s", "GB", "skada, s", "skada, GB", "Speed-up", "Memory saved, times"], rows
    )


def large_source(_: Path | None) -> None:
    cases = [("default", n, 10**7) for n in (100_000, 300_000, 10**6)] + [
        ("skada", 10_000, 100_000)
    ]
    table(
        ["Fit", "Source rows", "Target rows", "s", "GB"],
        [[*case, *apart(_fit, *case, 10, 1, threads=2)] for case in cases],
    )


def _ulsif_rows() -> list[list[Any]]:
    from densratio import densratio

    source, target = datasets.gaussians(10_000, 10_000, 5)
    grid, rows = list(10 ** np.linspace(-3, 1, 9)), []
    dratio.ULSIF().fit(source[:100], X_target=target[:100])
    for label, widths, alphas, relative in (
        ("fixed", [1.5], [0.01], 0.0),
        ("fixed, relative", [1.5], [0.01], 0.2),
        ("9 x 9 grid", grid, grid, 0.0),
    ):
        settings = {
            "method": "RuLSIF",
            "alpha": relative,
            "sigma": widths,
            "lambda_": alphas,
            "verbose": False,
        }
        theirs, peer = timed(partial(densratio, target, source, **settings))
        model = dratio.ULSIF(
            bandwidth=widths,
            alpha=alphas,
            relative=relative,
            centers=np.asarray(peer.kernel_info.centers),
            normalize=False,
        )
        ours = timed(partial(model.fit, source, X_target=target), 2)[0]
        rows.append(
            [
                label,
                ours,
                theirs,
                theirs / ours,
                np.abs(model.weights_ - peer.compute_density_ratio(source)).max(),
            ]
        )
    return rows


def _large_ulsif() -> list[float]:
    source, target = datasets.gaussians(10**6, 10**6, 5)
    return [timed(lambda: dratio.ULSIF().fit(source, X_target=target))[0], peak_bytes() / 1e9]


def ulsif(_: Path | None) -> None:
    table(
        ["Settings", "dratio, s", "densratio, s", "Speed-up", "Largest difference in a ratio"],
        apart(_ulsif_rows, threads=2),
    )
    table(["1 million a side, s", "GB"], [apart(_large_ulsif, threads=2)])


def start_up(_: Path | None) -> None:
    commands = (
        [str(Path(sys.executable).with_name("dratio")), "--help"],
        [sys.executable, "-c", "import sklearn"],
    )
    ours, theirs = (
        timed(partial(subprocess.run, c, capture_output=True, check=True), 5)[0] for c in commands
    )
    table(
        ["dratio --help, s", "import sklearn, s", "Share"], [[ours, theirs, f"{ours / theirs:.0%}"]]
    )


if __name__ == "__main__":
    main(
        kernel_mean,
        qp,
        ensemble,
        tuning,
        against_skada,
        large_source,
        ulsif,
        start_up,
    )
