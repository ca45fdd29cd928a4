"""`dratio estimate` and `dratio effect`. They check all they can on creation, and work in `run`."""

import json
from typing import Any

import numpy as np
import pandas as pd

import dratio
from dratio._api import options
from dratio._api.answers import Answers, banner_of
from dratio._api.estimate import statistic_of
from dratio._api.replicates import replicate_design, require_count
from dratio._checks.verdict import worst
from dratio._cli import weights
from dratio._cli.context import Context
from dratio._core.errors import InputError, note
from dratio._data.roles import Roles
from dratio._data.targets.group_margins import GroupMargins
from dratio._infer import tables
from dratio._infer.arms import POPULATIONS
from dratio._read.files.read import column_names
from dratio._read.names import listed
from dratio._read.sample import Sample, finder
from dratio._write import writers

_NEED_A_TARGET = (
    "by",
    "given",
    "keep_rows",
    "learners",
    "match_means",
    "merge_levels",
    "method",
    "model",
    "n_variations",
    "paper",
    "report",
    "scale_to_target",
    "target_counts",
    "target_weight",
    "weight_bounds",
)


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """The table with its index turned into columns, each of one type."""
    labels = table.index.to_frame(index=False)
    mixed = {name: str for name in labels if labels[name].dtype == object}
    return pd.concat([labels.astype(mixed), table.reset_index(drop=True)], axis=1)


class _Command:
    source: Sample
    target: Sample | None = None

    def __init__(self, context: Context) -> None:
        self.context, args = context, context.args
        if args.target is None and (args.target_weight or args.target_counts):
            raise InputError("--target-weight and --target-counts need the target's file. Name it.")
        self.output = context.destination(args.output, writers.TABLE_FORMATS)
        self.weights = context.destination(args.write_weights, writers.TABLE_FORMATS)
        self.report = context.destination(args.report, endings=(".html", ".htm", ""))
        self.model = dratio.DensityRatio()
        options.number("--level", args.level, high=1)

    def _ask(self, by: Any, treatment: str | None = None, **design: Any) -> None:
        """Check the question's columns before any work."""
        args = self.context.args
        outcome = list(column_names(args.outcome, self.source))
        self.question = dict(outcome=outcome, by=by, **design)
        self.roles = Roles.of(self.source, self.target, treatment=treatment, **self.question)
        self.question |= {"columns": self.source.only, "level": args.level}
        self.question["random_state"] = seed = self.context.settings().get("random_state", 0)
        options.seed(seed)
        if self.source.only:
            self.roles.covariates(self.source, self.source.only, None)
        if self.weights:
            self.context.check_rows(self.weights, self.source, "weight")

    def _read_target(self) -> Any:
        """The target as Python takes it: rows, counts, margins or None."""
        context, args = self.context, self.context.args
        population: Any = args.target and context.read("target", args.target)
        self.target = population
        if self.target and args.target_counts:
            finder(self.target).require(args.target_counts)
            population = dratio.Counts(self.target, args.target_counts)
        return context.margins(population) if args.margins else population

    def _arguments(self) -> dict[str, Any]:
        return self.question | {"report": self.report}

    def _write_weights(self, table: pd.DataFrame) -> None:
        if not table.weights_:
            raise InputError(
                "These answers come from a model of the outcome, so there are no weights to write."
            )
        (name, first), *others = (weights := table.weights_.per_row).items()
        more = {}
        if any((first != own).any() for _, own in others):
            more = {f"weight_for_{y}": own for y, own in weights.items()}
            note(
                f"Each outcome has its own column of weights. Those of {name!r} are also 'weight'."
            )
        self.context.write_rows(self.weights, self.source, first, "weight", {}, more)

    def _result(self, table: Answers, title: str) -> tuple[str, dict[str, Any]]:
        flat, level = _flat(table), self.context.args.level
        heading, banner = f"{title}, with {100 * level:g}% intervals:", banner_of(table)
        if banner is None:
            shown = {"float_format": tables.number_text, "formatters": {"p_value": tables.p_text}}
            text = flat.to_string(index=False, na_rep="-", **shown)
        else:
            heading, text = f"{title}:", f"\n{banner.as_text()}"
        if self.output and banner:
            table.write_banner(self.output)
        elif self.output:
            writers.write_table(self.output, flat)
        if self.weights:
            self._write_weights(table)
        covariates = listed(table.attrs["covariates"], 20)
        lines = [
            heading,
            text,
            *tables.heterogeneity(table),
            f"Estimator: {table.attrs['estimator']}."
            + f" Covariates: {covariates}." * bool(covariates),
            *(f"  ! {line}" for line in table.attrs["concerns"]),
        ]
        labels = json.loads(flat.to_json(orient="records", date_format="iso"))
        # Python's own floats keep every digit, which pandas' JSON does not. JSON has no infinity.
        is_given = table.notna() & ~table.isin([-np.inf, np.inf])
        figures = table.astype(object).where(is_given, None).to_dict("records")
        rows = [label | own for label, own in zip(labels, figures, strict=True)]
        verdict = banner.verdict if banner else worst(table["verdict"])
        result = {"table": rows, "verdict": verdict, "level": level}
        return "\n".join(lines), result | table.attrs


class EstimateCommand(_Command):
    def __init__(self, context: Context) -> None:
        args = context.args
        if not (args.target or args.margins or args.model or args.source_weight or args.fpc):
            raise InputError(
                "There is no target. Name its file after the source's, or give --margins. To use "
                "weights that you already have, give --model or --source-weight."
            )
        if args.weight_by and (args.model or not (args.target or args.margins)):
            raise InputError("--weight-by makes new weights. Give a target, and no --model.")
        if args.merge_levels and not args.weight_by:
            raise InputError("--merge-levels needs groups. Name them in --weight-by.")
        if args.by and args.banner:
            raise InputError(
                "--by crosses columns, and --banner sets them side by side. Give only one of them."
            )
        for side in ("source", "target", "margins", "labelled", "model"):
            if (path := getattr(args, side)) is not None:
                context.locate(side, path)
        super().__init__(context)
        words = args.missing or ()
        self.missing: Any = next((word for word in ("drop", "weight") if word in words), None)
        args.missing = [code for code in words if code not in ("drop", "weight")]
        is_number = args.statistic.replace(".", "", 1).isdigit()
        self.statistic = float(args.statistic) if is_number else args.statistic
        statistic_of(self.statistic)
        self.source = context.read("source", args.source)
        self.population = self._read_target()
        self.labelled = args.labelled and context.read("labelled table", args.labelled)
        weight_by = list(column_names(args.weight_by, self.source))
        if args.margins and not args.model:
            groups: dict[str, Any] = {name: {} for name in weight_by}
            margins = GroupMargins(self.population, groups) if groups else self.population
            weights.warn_of_kept_margins(args, self.source, margins.variables)
        self.weighter = self._weighter()
        if weight_by:
            Roles().weighted_by(self.source, weight_by)
            estimator = self.weighter or weights.estimator(context)
            self.weighter = dratio.Grouped(estimator, weight_by, merge_levels=args.merge_levels)
        self.model = self.weighter or self.model
        banner = [[], *([name] for name in column_names(args.banner, self.source))]
        by = banner if args.banner else list(column_names(args.by, self.source))
        self._ask(by, **weights.design_of(args))

    def _weighter(self) -> Any:
        args = self.context.args
        flags = args.learners, args.weight_bounds, args.match_means is not None, args.paper
        settings = self.context.settings().keys() - {"random_state"}  # A seed only seeds.
        if not (any(flags) or settings or args.method != "auto"):
            return args.model and dratio.load(args.model)
        if args.model:
            raise InputError("--model holds fitted weights. Leave out the method's options.")
        model = weights.estimator(self.context)
        if args.match_means:
            model.set_params(match_means=list(column_names(args.match_means, self.source)))
        return model

    def run(self) -> tuple[str, dict[str, Any]]:
        args = self.context.args
        if self.population is not None and not args.model:
            self.context.say(f"Weighting {args.source} to {args.target or args.margins} ...")
        table = dratio.estimate(
            self.source,
            self.population,
            sample_weight=args.source_weight,
            target_weight=args.target_weight,
            weighter=self.weighter,
            statistic=self.statistic,
            versus=args.versus,
            missing=self.missing,
            labelled=self.labelled,
            population=args.population,
            hide_missing=args.hide_missing,
            **self._arguments(),
        )
        title = tables.title(self.statistic, args.versus)
        return self._result(table, f"{title} for the target")


class EffectCommand(_Command):
    def __init__(self, context: Context) -> None:
        args = context.args
        for side in ("data", "target", "margins"):
            if (path := getattr(args, side)) is not None:
                context.locate(side, path)
        super().__init__(context)
        self.source = context.read("data", args.data)
        self.population = self._read_target()
        self._ask(
            list(column_names(args.by, self.source)),
            args.treatment,
            cluster=args.clusters,
            strata=args.strata,
            target_cluster=args.target_cluster,
            target_strata=args.target_strata,
        )

    def run(self) -> tuple[str, dict[str, Any]]:
        args = self.context.args
        self.context.say(f"Weighting the arms of {args.data} ...")
        table = dratio.effect(
            self.source,
            args.treatment,
            estimand=args.estimand,
            treated=args.treated,
            sample_weight=args.weight,
            scale=args.scale,
            target=self.population,
            target_weight=args.target_weight,
            **self._arguments(),
        )
        estimand = (args.estimand or "ATT") if self.population is None else "ATE"
        whom = POPULATIONS[estimand] if self.population is None else "the target"
        title = f"The effect of {args.treatment!r} on {whom}"
        title += "" if args.scale == "difference" else f", as the {args.scale.replace('_', ' ')}"
        text, result = self._result(table, title)
        return text, result | {"estimand": estimand, "scale": args.scale}


class DesignReplicates:
    """`dratio weights --replicates` with no target: replicates of the design weights."""

    model, target = None, None

    def __init__(self, context: Context) -> None:
        self.context, args = context, context.args
        given = vars(args) | context.settings() | {"method": args.method != "auto"}
        given["match_means"] = args.match_means is not None
        for name in (*_NEED_A_TARGET, *context.settings().keys() - {"random_state"}):
            if given.get(name):
                raise InputError(
                    f"--{name.replace('_', '-')} needs a target. Name its file, or give --margins."
                )
        require_count("--replicates", args.replicates)
        options.number("--total", args.total, None)
        context.locate("source", args.source)
        self.output = context.destination(args.output, writers.TABLE_FORMATS)
        self.source = context.read("source", args.source)
        context.check_rows(self.output, self.source, "weight", args.replicates)

    def run(self) -> tuple[str, dict[str, Any]]:
        context, args = self.context, self.context.args
        seed = options.seed(context.settings().get("random_state", 0))
        design = weights.design_of(args) | {"sample_weight": args.source_weight}
        found = replicate_design(self.source, args.replicates, seed, **design)
        factor, rows = (
            1 if args.total is None else args.total / found.weights.sum(),
            len(found.weights),
        )
        more = {"weight_": factor * found.columns}
        context.write_rows(self.output, self.source, factor * found.weights, "weight", {}, more)
        text = f"{args.replicates} replicates of the design weights of {rows:,} rows."
        return text, {"replicates": args.replicates, "n_source": rows}
