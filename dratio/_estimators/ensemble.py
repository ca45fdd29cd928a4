"""The ensemble over any density-ratio estimators."""

from dataclasses import dataclass, replace
from inspect import signature
from typing import Any

import numpy as np
from sklearn.base import clone

from dratio._core.arrays import stored_as
from dratio._core.errors import InputError, SolverError
from dratio._core.hashing import assign
from dratio._core.records import Array, Block, Matrix
from dratio._data.encoding import Encoding
from dratio._engine.blocks import Blocks, Chunks
from dratio._engine.graph import Pass
from dratio._engine.run import run
from dratio._engine.threads import inside_task
from dratio._estimators import options
from dratio._estimators.base import Estimate, RatioEstimator
from dratio._estimators.problem import Problem, held
from dratio._methods import members
from dratio._methods.members import Fusion, Report
from dratio._methods.ratios import Blend

_DEALT_ROWS = 200_000


@dataclass(frozen=True)
class _Shared:
    estimators: list[Any]
    encoding: Encoding
    source: Block
    sparse: bool
    part: str


@dataclass(frozen=True)
class _Predictor:
    model: Any

    def __call__(self, rows: Matrix) -> Array:
        return np.asarray(self.model.predict(rows), float).ravel()


def _fit_foreign(estimator: Any, source: Block, target: Block) -> Estimate:
    """A user's estimator needs `fit(X, X_target=...)`, and `weights_` or `predict`."""
    design = {
        k: b.weights
        for k, b in (("sample_weight", source), ("target_weight", target))
        if b.weights is not None
    }
    model = clone(estimator, safe=False)
    model.fit(source.rows.copy(), X_target=target.rows.copy(), **design)
    function = _Predictor(model) if hasattr(model, "predict") else None
    if hasattr(model, "ratio_") or (hasattr(model, "weights_") and source.weights is None):
        ratio = np.asarray(
            model.ratio_ if hasattr(model, "ratio_") else model.weights_, float
        ).ravel()
    else:
        ratio = function(source.rows) if function else np.zeros(0)
    if (
        len(ratio) != source.size
        or not (np.isfinite(ratio) & (ratio >= 0)).all()
        or not ratio.any()
    ):
        raise InputError(
            f"it did not give a finite, non-negative ratio for each of the {source.size} source "
            "rows. Set "
            "weights_ in its fit (ratio_, if there are design weights), or give it a predict "
            "method."
        )
    return Estimate(ratio, function)


def _on_block(shared: _Shared, block: Block) -> tuple[Fusion, list[Any]] | None:
    if block.mass == 0:
        return None
    target, estimates = replace(block, rows=stored_as(block.rows, shared.sparse)), []
    for estimator in shared.estimators:
        try:
            with inside_task():
                if isinstance(estimator, RatioEstimator):
                    sides = held(shared.source, "source"), held(target, "target")
                    estimates.append(
                        estimator._estimate(
                            Problem(
                                shared.encoding,
                                *sides,
                                shared.sparse,
                                options.seed(estimator.random_state),
                            )
                        )
                    )
                else:
                    estimates.append(_fit_foreign(estimator, shared.source, target))
        except (InputError, SolverError) as error:
            raise type(error)(
                f"{type(estimator).__name__} failed on {shared.part} {block.index}: {error}"
            ) from error
    ratio = np.mean([estimate.ratio for estimate in estimates], axis=0)
    report = Report(block.index, block.size, block.mass, 0.0, 0, "")
    return Fusion(block.mass, ratio, np.zeros_like(ratio), (report,)), [
        estimate.function for estimate in estimates
    ]


def _merge(a: tuple[Fusion, list[Any]], b: tuple[Fusion, list[Any]]) -> tuple[Fusion, list[Any]]:
    return members.fuse(a[0], b[0]), a[1] + b[1]


class Ensemble(RatioEstimator):
    """Fit estimators to the whole source and each part of the target, and fuse by size.

    Parameters
    ----------
    estimator : an estimator or a list of them
        Each runs on every part, and a list's results are averaged. dratio's kernel estimators are
        tuned once, for all parts. Your own needs `fit(X, X_target=...)`, and then either
        `weights_` or `predict`; it gets numeric arrays.
    n_members : int, optional
        As in `EnsembleKMM`. Dealing rows out uses at most 200,000 of them, drawn at random.
    random_state : int
    """

    def __init__(
        self, estimator: Any, *, n_members: int | None = None, random_state: Any = 0
    ) -> None:
        self.estimator = estimator
        self.n_members = n_members
        self.random_state = random_state

    def _estimators(self) -> list[Any]:
        return (
            list(self.estimator) if isinstance(self.estimator, list | tuple) else [self.estimator]
        )

    def _check(self) -> None:
        options.count("n_members", self.n_members, None)
        for estimator in self._estimators() or [None]:
            if isinstance(estimator, type) or not hasattr(estimator, "fit"):
                raise InputError(
                    f"{estimator!r} is not an estimator. Pass one such as dratio.ULSIF(), or a "
                    "list of them."
                )
            if isinstance(estimator, RatioEstimator):
                estimator._check()
            elif not any(
                p.name == "X_target" or p.kind is p.VAR_KEYWORD
                for p in signature(estimator.fit).parameters.values()
            ):
                raise InputError(
                    f"{type(estimator).__name__}.fit takes no X_target, so it estimates no ratio."
                )

    def _dealt(self, problem: Problem, count: int) -> Blocks:
        found = problem.target.survey(_DEALT_ROWS)
        member = assign(found.numbers, count, problem.seed)
        parts = [np.flatnonzero(member == k) for k in range(count)]
        weights = (
            None
            if found.effective_rows == found.rows
            else Chunks.of_values([found.sample_weights[p] for p in parts])
        )
        return Blocks(
            "target",
            Chunks.of_values([found.sample_rows[p] for p in parts]),
            list(map(len, parts)),
            weights,
        )

    def _estimate(self, problem: Problem) -> Estimate:
        count = problem.members(self.n_members)
        estimators = [
            clone(e).set_params(**e._tuned(problem)) if isinstance(e, RatioEstimator) else e
            for e in self._estimators()
        ]
        shared = _Shared(
            estimators,
            problem.encoding,
            problem.source.whole,
            problem.source.sparse,
            "member" if count else "target chunk",
        )
        step = Pass("member", _on_block, _merge, shared)
        fusion, functions = (
            problem.target.reduce(step)
            if count is None
            else run(self._dealt(problem, count), step)[0]
        )
        if count is None:
            problem.warn_if_sorted()
        shares = np.repeat([report.mass for report in fusion.reports], len(estimators)) / (
            fusion.mass * len(estimators)
        )
        diagnostics = {
            "member": np.array([report.member for report in fusion.reports]),
            "member_rows": ("member", np.array([report.rows for report in fusion.reports])),
            "weight_spread": ("row", np.sqrt(fusion.variance)),
        }
        cap = max(
            options.cap(e.max_weight)
            if isinstance(e, RatioEstimator) and hasattr(e, "max_weight")
            else np.inf
            for e in estimators
        )
        function = (
            Blend(tuple(functions), shares) if all(f is not None for f in functions) else None
        )
        return Estimate(
            np.minimum(fusion.ratio, cap),
            function,
            {"n_members": len(fusion.reports)},
            diagnostics,
            cap,
        )
