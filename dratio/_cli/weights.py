"""`dratio weights`. Like each command, it checks all it can on creation, and works in `run`."""

import json
from argparse import Namespace
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from dratio import Counts, Grouped, SparseKDE, load
from dratio._api.base import settings_of
from dratio._api.group_fits import FAILED
from dratio._api.replicates import fit_and_replicate, require_count
from dratio._api.rowwise import Streamed
from dratio._api.stored import per_row, remember_inputs, resolved_settings
from dratio._cli.context import Context
from dratio._cli.grammar import FAILED_GROUPS
from dratio._core import registry
from dratio._core.errors import InputError, held_warnings, warn
from dratio._core.records import Array
from dratio._data.roles import Roles
from dratio._data.targets.group_margins import GroupMargins
from dratio._engine import progress
from dratio._read.files.read import column_names
from dratio._read.names import key, listed
from dratio._read.sample import Sample, finder
from dratio._write import writers

_FORMATS = writers.TABLE_FORMATS + writers.ARRAY_FORMATS
_FIGURES = (
    "n_source",
    "n_target",
    "ess",
    "ess_share",
    "design_effect",
    "mmd_before",
    "mmd_after",
    "uncovered_share",
)
_MARGIN_COLUMNS = {"variable", "level", "value"}


def design_of(args: Namespace) -> dict[str, Any]:
    """The columns of both samples' designs, by their names in Python."""
    others = "strata", "fpc", "target_cluster", "target_strata"
    return {"cluster": args.clusters} | {name: getattr(args, name) for name in others}


def _check_flags(args: Namespace) -> None:
    if args.target is None and args.margins is None:
        raise InputError("There is no target. Name its file after the source's, or give --margins.")
    if args.target is None and (args.target_weight or args.target_counts):
        raise InputError("--target-weight and --target-counts need the target's file. Name it.")
    if (args.merge_levels or args.scale_to_target is not None) and not args.by:
        raise InputError("--merge-levels and --scale-to-target need groups. Name them in --by.")
    for name in (name for name, value in design_of(args).items() if value and not args.replicates):
        raise InputError(
            f"--{name.replace('_', '-')} applies only to replicate weights. Add --replicates 200, "
            "or leave it out."
        )
    if args.replicates is not None:
        require_count("--replicates", args.replicates)
    if args.n_variations and (args.by or args.replicates):
        raise InputError("--n-variations cannot go with --by or --replicates. Leave one out.")
    if args.total is not None and not 0 < args.total < np.inf:
        raise InputError(f"--total is {args.total:g}. Give the population's size, above 0.")


def warn_of_kept_margins(args: Namespace, source: Sample, variables: Sequence[str]) -> None:
    """Warn of margins that are met although --columns or --exclude leaves their columns out."""
    chosen = set(map(key, (args.target is None and source.only) or variables))
    chosen -= set(map(key, column_names(args.exclude, source)))
    if left_out := [name for name in variables if key(name) not in chosen]:
        warn(
            f"The margins of {listed(left_out)} are met, whatever --columns and --exclude say. "
            f"To weight without them, take them out of {args.margins}."
        )


def _bounds(written: list[str]) -> tuple[float | None, ...]:
    parts = [part for text in written for part in text.split(",") if part]
    try:
        return tuple(None if part.lower() == "none" else float(part) for part in parts)
    except ValueError as error:
        raise InputError(
            f"--weight-bounds is {' '.join(written)}. Give two numbers, such as 0.3 5."
        ) from error


def _figure(value: float) -> float | None:
    """A figure for JSON, with None in place of the NaN that marks what could not be checked."""
    return None if np.isnan(value) else value


def _records(table: pd.DataFrame) -> object:
    return json.loads(table.to_json(orient="records"))


def _figures(model: Any) -> dict[str, Any]:
    diagnostics = model.diagnostics_
    result: dict[str, Any] = {name: _figure(diagnostics[name].item()) for name in _FIGURES}
    for name in ("smd_before", "smd_after"):
        result[f"max_{name}"] = float(abs(diagnostics[name]).max())
    result["shifts"] = _records(model.shifts().reset_index())
    result["segments"] = _records(model.segments())
    if "learner" in diagnostics.coords:
        learners = diagnostics[["learner_loss", "learner_share"]].to_pandas()
        result["learners"] = _records(learners.reset_index())
    return result


def _variations(model: Any, source: Sample) -> dict[str, Array]:
    """Each refit's ratio times the design weights."""
    with held_warnings():  # No row of the fit's own source is far from it.
        ratios = model.predict_variations(Streamed(source))
    found = ratios * (per_row(model) / per_row(model, "ratio_"))[:, None]
    return {"variation_": found / found.mean(axis=0)}


def estimator(context: Context) -> Any:
    args, settings = context.args, context.settings()
    if args.learners:
        settings["learners"] = [name for text in args.learners for name in text.split(",")]
    if args.weight_bounds:
        settings["weight_bounds"] = _bounds(args.weight_bounds)
    if args.match_means is not None:
        settings["match_means"] = True
    for name in ("given", "n_variations"):
        if getattr(args, name, None) is not None:
            settings[name] = getattr(args, name)
    if args.paper and args.method == "auto":
        args.method = "kmm"
    kinds = {name: registry.resolve(place) for name, place in registry.METHODS.items()}
    kind = kinds[args.method]
    for name in [*settings, *["paper"] * args.paper]:
        owners = [
            m for m, each in kinds.items() if name in each().get_params() or hasattr(each, name)
        ]
        if args.method not in owners:
            flag = name.replace("n_members", "members").replace("_", "-")
            level = " For an interval's level, use --level." * (flag == "alpha" and "level" in args)
            raise InputError(
                f"--{flag} does not apply to --method {args.method}. Leave it out, or add "
                f"--method {' or '.join(owners)}.{level}"
            )
    if args.method == "ensemble-kmm":
        # A file's chunks are not the user's choice, so they must not set the members.
        settings.setdefault("n_members", "auto")
    model = kind.paper(**settings) if args.paper else kind(**settings)
    settings_of(model)  # Bad settings are refused before a cluster is started.
    return model


class Weights:
    def __init__(self, context: Context) -> None:
        self.context, args = context, context.args
        _check_flags(args)
        for side in ("source", "target", "margins"):
            if (path := getattr(args, side)) is not None:
                context.locate(side, path)
        more = args.replicates or args.n_variations or 0
        self.output = context.destination(args.output, writers.TABLE_FORMATS if more else _FORMATS)
        self.report = context.destination(args.report, endings=(".html", ".htm", ""))
        self.saved = context.destination(args.model)
        if (args.no_rows or args.keep_rows) and not args.model:
            raise InputError(
                "--keep-rows and --no-rows say how a model is saved. Add --model FILE."
            )
        self.model = estimator(context)
        if args.model and getattr(self.model, "penalty", "") is None:
            warn(
                f"{args.model} will hold the weights and the checks, but 'dratio predict' cannot "
                "use it: KMM with no penalty, as with --paper, has no ratio at new rows."
            )
        self.source = context.read("source", args.source)
        context.check_rows(self.output, self.source, "weight", more)
        self.target = self._target()
        self.population = self._population()
        if args.match_means:
            self.model.set_params(match_means=list(column_names(args.match_means, self.source)))
        if args.given:
            self.model.set_params(given=list(column_names(args.given, self.source)))
        if args.by:
            by = list(column_names(args.by, self.source))
            Roles().weighted_by(self.source, by)
            scale = "auto" if args.scale_to_target is None else args.scale_to_target
            options = {"merge_levels": args.merge_levels, "scale_to_target": scale}
            self.model = Grouped(self.model, by, **options)

    def _target(self) -> Sample | SparseKDE | None:
        context, path = self.context, self.context.args.target
        if path is None:
            return None
        if context.inputs["target"][0].kind != "model":
            return context.read("target", path)
        if not isinstance(model := load(path), SparseKDE):
            raise InputError(
                f"{path} is a model of weights. A target is data, or a model from 'dratio kde'."
            )
        return model

    def _population(self) -> Any:
        """The target as the estimator takes it."""
        args, target = self.context.args, self.target
        if isinstance(target, Sample) and set(map(key, target.names or ())) == _MARGIN_COLUMNS:
            raise InputError(f"{args.target} is a table of margins. Put --margins before its name.")
        rows: Any = target
        if args.target_counts:
            if not isinstance(target, Sample):
                raise InputError(f"--target-counts needs a table, and {args.target} is a model.")
            finder(target).require(args.target_counts)
            rows = Counts(target, args.target_counts)
        if args.margins is None:
            return rows
        margins = self.context.margins(rows)
        for name in margins.variables if self.source.names and not args.by else ():
            finder(self.source).require(name)
        by: dict[str, Any] = {name: {} for name in column_names(args.by, self.source)}
        variables = (GroupMargins(margins, by) if by else margins).variables
        warn_of_kept_margins(args, self.source, variables)
        return margins

    def _fit(self) -> dict[str, Array]:
        """Fit the model, and give the replicates or the variations if any were asked for."""
        args, source, target = self.context.args, self.source, self.population
        weights = {"sample_weight": args.source_weight, "target_weight": args.target_weight}
        if not args.replicates:
            self.model.fit(source, X_target=target, **weights)
            return _variations(self.model, source) if args.n_variations else {}
        design = design_of(args) | weights
        found = fit_and_replicate(self.model, source, target, args.replicates, **design)
        return {"weight_": found.columns}

    def run(self) -> tuple[str, dict[str, Any]]:
        context, args, model = self.context, self.context.args, self.model
        context.say(f"Fitting {args.source} to {args.target or args.margins} ...")
        more = self._fit()
        progress.begin("writing")
        settings, weights = resolved_settings(model), per_row(model)
        if args.total is not None:
            factor, settings["total"] = args.total / np.nan_to_num(weights).sum(), args.total
            weights, more = weights * factor, {name: own * factor for name, own in more.items()}
        context.write_rows(self.output, self.source, weights, "weight", settings, more)
        if self.saved:
            remember_inputs(model, *context.input_paths)
            model.save(self.saved, rows=args.keep_rows)
        if self.report:
            model.report(self.report, total=args.total)
        summary = model.summary()
        result = {"verdict": summary.verdict, "concerns": summary.concerns, "facts": summary.facts}
        text = str(summary)
        if args.by:
            table = model.groups_.reset_index()
            result["groups"] = _records(table)
            shown = table.drop(columns=["cause", "merged"])
            text = f"{shown.to_string(index=False, float_format='%.0f', na_rep='')}\n\n{text}"
            context.exit_code = FAILED_GROUPS if (table["verdict"] == FAILED).any() else 0
        elif args.json:
            result |= _figures(model)
        settings = {k: str(v) if v == np.inf else v for k, v in settings.items()}
        return text, result | {
            "columns": list(map(str, getattr(model, "feature_names_in_", ()))),
            "settings": settings,
            "notes": model.notes_,
        }
