"""Growing boosted trees, on one thread.

LightGBM grows them. Its wheel needs the system's OpenMP library, which a bare machine lacks, and
there scikit-learn's single trees are boosted instead: the same model, several times more slowly.
"""

import functools
import itertools
from collections.abc import Iterator
from types import ModuleType
from typing import Any, Literal

import numpy as np
from scipy.special import expit

from dratio._core.records import Array, record
from dratio._numerics.trees.bins import Binned
from dratio._numerics.trees.forest import Forest, Node


@record
class Examples:
    binned: Binned
    outcome: Array
    weights: Array
    """On the scale of rows: the penalties below take a weight of 1 for one row."""
    offset: Array
    """The score that the trees add to."""

    def take(self, which: Array | slice) -> "Examples":
        parts = self.outcome[which], self.weights[which], self.offset[which]
        return Examples(self.binned.take(which), *parts)


@record
class Growth:
    loss: Literal["logistic", "squared"] = "logistic"
    rounds: int = 500
    rate: float = 0.1
    leaves: int = 8
    ridge: float = 5.0
    least_hessian: float = 5.0
    """Of a leaf. Under the squared loss it is the leaf's weight."""
    least_gain: float = 0.0
    """Of a split. Under the logistic loss it is a chi-squared statistic."""
    free_every: int = 0
    """One tree in so many has no least gain. LightGBM drops a column from all splits below one
    where it fell short, and so would never find a column that matters only with another."""
    patience: int = 15
    """With held-out rows: how many rounds may pass with no better loss."""
    column_share: float = 1.0
    seed: int = 0


@record
class Boosted:
    forest: Forest
    gains: Array
    """For each column, the sum of its splits' gains."""


@functools.cache
def _lightgbm() -> ModuleType | None:
    try:
        import lightgbm
    except OSError:
        return None
    return lightgbm


def _from_lightgbm(node: dict[str, Any], binned: Binned, gains: Array) -> Node:
    if "leaf_value" in node:
        return Node(node["leaf_value"])
    column = node["split_feature"]
    gains[column] += node["split_gain"]
    left, right = (
        _from_lightgbm(node[f"{side}_child"], binned, gains) for side in ("left", "right")
    )
    if node["decision_type"] == "==":
        levels = list(map(int, str(node["threshold"]).split("||")))
        return Node(0.0, column, left, right, False, levels)
    gaps_go_left = node["default_left"] and node["missing_type"] == "NaN"
    return Node(binned.threshold(column, node["threshold"]), column, left, right, gaps_go_left)


def _by_lightgbm(
    lightgbm: ModuleType, examples: Examples, growth: Growth, held_out: Examples | None
) -> Boosted:
    edges = examples.binned.edges
    settings = {
        "objective": "binary" if growth.loss == "logistic" else "l2",
        "learning_rate": growth.rate,
        "num_leaves": growth.leaves,
        "lambda_l2": growth.ridge,
        "min_sum_hessian_in_leaf": growth.least_hessian,
        "min_gain_to_split": growth.least_gain,
        "feature_fraction_bynode": growth.column_share,
        "seed": growth.seed % 2**31,
        "max_bin": max([255, *(len(e) + 4 for e in edges if e is not None)]),
        "min_data_in_bin": 1,
        "min_data_in_leaf": 5,
        "min_data_per_group": 20,
        "feature_pre_filter": False,
        "boost_from_average": False,
        "force_col_wise": True,
        "num_threads": 1,
        "verbose": -1,
    }

    def dataset(part: Examples, reference: Any = None) -> Any:
        return lightgbm.Dataset(
            part.binned.rows,
            part.outcome,
            reference,
            part.weights,
            init_score=part.offset,
            categorical_feature=[i for i, e in enumerate(edges) if e is None],
            params=settings,
        )

    booster = lightgbm.Booster(settings, training := dataset(examples))
    if held_out is not None:
        booster.add_valid(dataset(held_out, training), "held out")

    def grown(is_free: bool) -> bool:
        """Whether any split was worth making. If none was, no tree is added."""
        if growth.free_every:
            booster.reset_parameter({"min_gain_to_split": 0 if is_free else growth.least_gain})
        return not booster.update()

    def losses() -> Iterator[float]:
        for done in itertools.count(1):
            yield 0.0 if held_out is None else booster.eval_valid()[0][2]
            is_free = growth.free_every > 0 and done % growth.free_every == 0
            has_grown = grown(is_free)
            if not has_grown and growth.free_every and not is_free:
                has_grown = grown(is_free=True)
            if not has_grown:
                return

    rounds = _best_round(losses(), growth, held_out is not None)
    found = booster.dump_model(rounds)["tree_info"] if rounds else []
    gains = np.zeros(len(edges))
    trees = [_from_lightgbm(tree["tree_structure"], examples.binned, gains) for tree in found]
    return Boosted(Forest.of(trees), gains)


def _best_round(losses: Iterator[float], growth: Growth, stops_early: bool) -> int:
    """`losses` yields the loss before the first round and after each."""
    best, lowest = 0, np.inf
    for done, loss in enumerate(losses):
        if loss < lowest or not stops_early:
            best, lowest = done, loss
        if done == growth.rounds or done - best >= growth.patience:
            break
    return best


def _newton_terms(examples: Examples, score: Array, loss: str) -> tuple[Array, Array, float]:
    """Each row's negative gradient and its curvature, and the total loss."""
    outcome, weights = examples.outcome, examples.weights
    if loss == "squared":
        return weights * (outcome - score), weights, float(weights @ (outcome - score) ** 2)
    chance = expit(score)
    total = float(weights @ (np.logaddexp(0, score) - outcome * score))
    return weights * (outcome - chance), weights * np.maximum(chance * (1 - chance), 1e-9), total


def _one_tree(binned: Binned, pull: Array, curvature: Array, growth: Growth, gains: Array) -> Node:
    """A tree on bins, whose categories are put in the order of their mean pull."""
    from sklearn.tree import DecisionTreeRegressor

    rows, effects = binned.rows.copy(), {}
    for column in (i for i, edges in enumerate(binned.edges) if edges is None):
        known = ~np.isnan(rows[:, column])
        codes = rows[known, column].astype(int)
        effects[column] = np.bincount(codes, pull[known]) / (
            np.bincount(codes, curvature[known]) + 10
        )
        rows[known, column] = effects[column][codes]
    total = curvature.sum()
    tree = DecisionTreeRegressor(
        max_leaf_nodes=growth.leaves,
        min_weight_fraction_leaf=min(growth.least_hessian / total, 0.5),
        min_impurity_decrease=growth.least_gain / total,
        max_features=growth.column_share,
        random_state=growth.seed % 2**31,
    )
    tree = tree.fit(rows, pull / np.maximum(curvature, 1e-300), curvature).tree_
    mass, means = tree.weighted_n_node_samples, tree.value.ravel()

    def node(i: int) -> Node:
        left, right, column = tree.children_left[i], tree.children_right[i], tree.feature[i]
        if left < 0:
            return Node(growth.rate * means[i] * mass[i] / (mass[i] + growth.ridge))
        gains[column] += mass[left] * mass[right] / mass[i] * (means[left] - means[right]) ** 2
        levels = None
        if column in effects:
            levels = np.flatnonzero(effects[column] <= tree.threshold[i]).tolist()
        gaps_go_left = bool(tree.missing_go_to_left[i])
        return Node(tree.threshold[i], column, node(left), node(right), gaps_go_left, levels)

    return node(0)


def _in_values(node: Node, binned: Binned) -> Node:
    if node.left is None or node.right is None:
        return node
    value = 0.0 if node.left_levels is not None else binned.threshold(node.column, node.value)
    children = _in_values(node.left, binned), _in_values(node.right, binned)
    return Node(value, node.column, *children, node.gaps_go_left, node.left_levels)


def _by_scikit_learn(examples: Examples, growth: Growth, held_out: Examples | None) -> Boosted:
    parts = [examples, held_out or examples.take(slice(0))]
    trees: list[Node] = []
    gains: list[Array] = []

    def losses() -> Iterator[float]:
        scores = [part.offset.copy() for part in parts]
        while True:
            yield _newton_terms(parts[1], scores[1], growth.loss)[2]
            gains.append(np.zeros(len(examples.binned.edges)))
            pull, curvature, _ = _newton_terms(examples, scores[0], growth.loss)
            trees.append(_one_tree(examples.binned, pull, curvature, growth, gains[-1]))
            if trees[-1].left is None:
                return
            for score, part in zip(scores, parts, strict=True):
                score += Forest.of(trees[-1:])(part.binned.rows.astype(float))

    rounds = _best_round(losses(), growth, held_out is not None)
    forest = Forest.of([_in_values(tree, examples.binned) for tree in trees[:rounds]])
    return Boosted(forest, sum(gains[:rounds], np.zeros(len(examples.binned.edges))))


def boost(examples: Examples, growth: Growth, held_out: Examples | None = None) -> Boosted:
    """The forest takes the rows as they were before they were cut into bins.

    With `held_out`, it ends at the round where their loss is lowest.
    """
    if (lightgbm := _lightgbm()) is None:
        return _by_scikit_learn(examples, growth, held_out)
    return _by_lightgbm(lightgbm, examples, growth, held_out)
