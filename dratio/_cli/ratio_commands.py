"""`dratio weights` and `dratio predict`. Each checks all it can on creation, and works in `run`."""

from dataclasses import replace
from typing import Any

import numpy as np

import dratio
from dratio._cli.context import Context, names
from dratio._cli.parser import METHODS
from dratio._core.errors import InputError
from dratio._data.sample import Sample
from dratio._engine.run import counted
from dratio._estimators.sparse_kde import SparseKDE
from dratio._estimators.stored import load
from dratio._io import location, writers
from dratio._methods.members import default_count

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


class Weights:
    def __init__(self, context: Context) -> None:
        self.context, args = context, context.args
        context.locate("source", args.source)
        context.locate("target", args.target)
        self.output = context.destination(args.output, _FORMATS)
        self.report = context.destination(args.report, endings=(".html", ".htm", ""))
        self.saved = context.destination(args.model)
        self.model = self._estimator()
        self.source = context.read("source")
        context.kept_columns(self.source, self.output)
        self.target: Any = (
            load(args.target)
            if context.inputs["target"][0].kind == "model"
            else context.read("target")
        )
        if not isinstance(self.target, Sample | SparseKDE):
            raise InputError(
                f"{args.target} is a model of weights. A target is data, or a model from 'dratio "
                "kde'."
            )
        if args.match_means:
            self.model.set_params(match_means=list(names(args.match_means, self.source)))

    def _estimator(self) -> Any:
        args, settings = self.context.args, self.context.settings()
        kind = getattr(dratio, METHODS[args.method])
        if args.match_means is not None:
            settings["match_means"] = True
        foreign = [name for name in settings if name not in kind().get_params()] + ["paper"] * (
            args.paper and not hasattr(kind, "paper")
        )
        if foreign:
            flag = foreign[0].removeprefix("n_").replace("_", "-")
            raise InputError(
                f"--{flag} does not apply to --method {args.method}. Leave it out, or choose "
                "another method."
            )
        model = kind.paper(**settings) if args.paper else kind(**settings)
        model._check()
        return model

    def run(self) -> tuple[str, dict[str, Any]]:
        context, args, model, target = self.context, self.context.args, self.model, self.target
        if (
            args.method == "ensemble-kmm"
            and "n_members" not in context.settings()
            and isinstance(target, Sample)
        ):
            # A file's chunks are not the user's choice, so they must not set the members.
            target = replace(target, blocks=counted(target.blocks))
            model.set_params(n_members=default_count(target.blocks.rows or 0))
        context.say(f"Fitting {args.source} to {args.target} ...")
        model.fit(
            self.source,
            X_target=target,
            sample_weight=args.source_weight,
            target_weight=args.target_weight,
        )
        context.write_rows(self.output, self.source, model.weights_, "weight", model._settings())
        if self.saved:
            model.save(context.draft(self.saved))
        if self.report:
            writers.write_text(context.draft(self.report), model._report_html(context.notes))
        summary, diagnostics = model.summary(), model.diagnostics_
        result = {"verdict": summary.verdict, "concerns": summary.concerns, "facts": summary.facts}
        result |= {name: diagnostics[name].item() for name in _FIGURES}
        result |= {
            f"max_{name}": float(abs(diagnostics[name]).max())
            for name in ("smd_before", "smd_after")
        }
        settings = {k: str(v) if v == np.inf else v for k, v in model._settings().items()}
        return str(summary), result | {
            "columns": list(map(str, getattr(model, "feature_names_in_", ()))),
            "settings": settings,
        }


class Predict:
    def __init__(self, context: Context) -> None:
        self.context, args = context, context.args
        self.model = load(args.model)
        context.inputs["model"] = location.find(args.model, "model")
        context.locate("input", args.data)
        self.output = context.destination(args.output, _FORMATS)
        self.data = context.read("input")
        context.kept_columns(self.data, self.output)

    def run(self) -> tuple[str, dict[str, Any]]:
        self.context.say(f"Evaluating {self.context.args.data} ...")
        name = "log_density" if isinstance(self.model, SparseKDE) else "ratio"
        values = (self.model.predict if name == "ratio" else self.model.score_samples)(self.data)
        if not len(values):
            raise InputError(f"There are no rows in {self.context.args.data}. Export it again.")
        self.context.write_rows(self.output, self.data, values, name, {})
        low, mean, high = float(values.min()), float(values.mean()), float(values.max())
        text = (
            f"The {name.replace('_', ' ')} at {len(values):,} rows is {mean:.3g} on average, "
            f"from {low:.3g} to {high:.3g}."
        )
        return text, {"column": name, "rows": len(values), "mean": mean, "min": low, "max": high}
