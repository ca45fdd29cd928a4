"""`dratio estimate` and `dratio effect`. They check all they can on creation, and work in `run`."""

import json
from collections.abc import Sequence
from typing import Any

import pandas as pd

import dratio
from dratio._cli.context import Context
from dratio._core.errors import InputError
from dratio._data.inputs.sample import Sample
from dratio._data.schema.columns import finder
from dratio._estimators import asking, options
from dratio._inference import answers
from dratio._io import writers
from dratio._io.read import column_names


def _flat(table: pd.DataFrame) -> pd.DataFrame:
    """The labels as columns, each of one type."""
    labels = table.index.to_frame(index=False)
    mixed = {name: str for name in labels if labels[name].dtype == object}
    return pd.concat([labels.astype(mixed), table.reset_index(drop=True)], axis=1)


class _Answers:
    source: Sample

    def __init__(self, context: Context) -> None:
        self.context, args = context, context.args
        self.output = context.destination(args.output, writers.TABLE_FORMATS)
        self.report = context.destination(args.report, endings=(".html", ".htm", ""))
        self.model = dratio.DensityRatio()
        options.number("--level", args.level, high=1)

    def _check_columns(self, barred: dict[str, str], others: Sequence[str | None]) -> None:
        args = self.context.args
        for name in (*barred, *others, args.clusters, args.strata):
            if name is not None:
                finder(self.source).require(name)
        asking.with_covariates(self.source, self.source.only, barred)

    def _shared_arguments(self) -> dict[str, Any]:
        args = self.context.args
        return {
            "outcome": list(column_names(args.outcome, self.source)),
            "columns": self.source.only,
            "cluster": args.clusters,
            "strata": args.strata,
            "level": args.level,
            "report": self.report and self.context.draft(self.report),
        }

    def _result(self, table: pd.DataFrame, title: str) -> tuple[str, dict[str, Any]]:
        flat, level = _flat(table), self.context.args.level
        if self.output:
            writers.write_table(self.context.draft(self.output), lambda: [flat])
        lines = [
            f"{title}, with {100 * level:g}% intervals:",
            flat.to_string(index=False, float_format=answers.number_text, na_rep="-"),
            *(f"  ! {line}" for line in table.attrs["concerns"]),
        ]
        labels = json.loads(flat.to_json(orient="records", date_format="iso"))
        # Python's own floats keep every digit, which pandas' JSON does not.
        figures = table.astype(object).where(table.notna(), None).to_dict("records")
        rows = [label | own for label, own in zip(labels, figures, strict=True)]
        result = {"table": rows, "verdict": answers.worst(table["verdict"]), "level": level}
        return "\n".join(lines), result | table.attrs


class Estimate(_Answers):
    def __init__(self, context: Context) -> None:
        args = context.args
        if args.target is None and args.margins is None:
            raise InputError("There is no target. Name its file after the source's, or --margins.")
        if args.target is None and (args.target_weight or args.target_counts):
            raise InputError("--target-weight and --target-counts need the target's file. Name it.")
        for side in ("source", "target", "margins"):
            if (path := getattr(args, side)) is not None:
                context.locate(side, path)
        super().__init__(context)
        self.source = context.read("source", args.source)
        self.target = args.target and context.read("target", args.target)
        self.population: Any = self.target
        if args.target_counts:
            finder(self.target).require(args.target_counts)
            self.population = dratio.Counts(self.target, args.target_counts)
        if args.margins:
            self.population = context.margins(self.population)
        self.by = list(column_names(args.by, self.source))
        outcomes = column_names(args.outcome, self.source)
        self._check_columns(dict.fromkeys(outcomes, "outcome"), self.by)

    def run(self) -> tuple[str, dict[str, Any]]:
        args = self.context.args
        self.context.say(f"Weighting {args.source} to {args.target or args.margins} ...")
        table = dratio.estimate(
            self.source,
            self.population,
            by=self.by,
            sample_weight=args.source_weight,
            target_weight=args.target_weight,
            **self._shared_arguments(),
        )
        return self._result(table, "Estimates for the target")


class Effect(_Answers):
    target = None

    def __init__(self, context: Context) -> None:
        args = context.args
        context.locate("data", args.data)
        super().__init__(context)
        self.source = context.read("data", args.data)
        outcomes = dict.fromkeys(column_names(args.outcome, self.source), "outcome")
        self._check_columns(outcomes | {args.treatment: "treatment"}, [])

    def run(self) -> tuple[str, dict[str, Any]]:
        args = self.context.args
        self.context.say(f"Weighting the arms of {args.data} ...")
        table = dratio.effect(
            self.source,
            args.treatment,
            estimand=args.estimand,
            treated=args.treated,
            sample_weight=args.weight,
            **self._shared_arguments(),
        )
        whom = "the treated" if args.estimand == "ATT" else "everyone"
        text, result = self._result(table, f"The effect of {args.treatment!r} on {whom}")
        return text, result | {"estimand": args.estimand}
