"""`dratio weights`. Like each command, it checks all it can on creation, and works in `run`."""

from typing import Any

import numpy as np

from dratio import SparseKDE, load
from dratio._cli.context import Context
from dratio._core import registry
from dratio._core.errors import InputError, warn
from dratio._data.sample import Sample
from dratio._io import writers
from dratio._io.read import column_names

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
# Scripts may read these keys, from when KMM was the default.
_KMM_SETTINGS = [
    "alpha",
    "bandwidth",
    "dtype",
    "kernel",
    "match_means",
    "max_iter",
    "mean_tol",
    "min_ess",
    "penalty",
    "rank",
    "scale",
    "solver",
]


class Weights:
    def __init__(self, context: Context) -> None:
        self.context, args = context, context.args
        context.locate("source", args.source)
        context.locate("target", args.target)
        self.output = context.destination(args.output, _FORMATS)
        self.report = context.destination(args.report, endings=(".html", ".htm", ""))
        self.saved = context.destination(args.model)
        self.model = self._estimator()
        self.source = context.read("source", args.source)
        context.kept_columns(self.source, self.output)
        self.target: Any = (
            load(args.target)
            if context.inputs["target"][0].kind == "model"
            else context.read("target", args.target)
        )
        if not isinstance(self.target, Sample | SparseKDE):
            raise InputError(
                f"{args.target} is a model of weights. A target is data, or a model from 'dratio "
                "kde'."
            )
        if args.match_means:
            self.model.set_params(match_means=list(column_names(args.match_means, self.source)))

    def _estimator(self) -> Any:
        args, settings = self.context.args, self.context.settings()
        if args.learners:
            settings["learners"] = [name for text in args.learners for name in text.split(",")]
        if args.match_means is not None:
            settings["match_means"] = True
        kind = registry.resolve(registry.METHODS[args.method])
        only_of_kmm = settings.keys() - kind().get_params().keys()
        if args.method == "auto" and (args.paper or only_of_kmm):
            args.method, kind = "kmm", registry.resolve(registry.METHODS["kmm"])
        foreign = [name for name in settings if name not in kind().get_params()]
        if args.paper and not hasattr(kind, "paper"):
            foreign.append("paper")
        if foreign:
            flag = foreign[0].removeprefix("n_").replace("_", "-")
            raise InputError(
                f"--{flag} does not apply to --method {args.method}. Leave it out, or choose "
                "another method."
            )
        if args.method == "ensemble-kmm":
            # A file's chunks are not the user's choice, so they must not set the members.
            settings.setdefault("n_members", "auto")
        model = kind.paper(**settings) if args.paper else kind(**settings)
        model._learner()  # Bad settings are refused before a cluster is started.
        if args.model and getattr(model, "penalty", "") is None:
            warn(
                f"{args.model} will hold the weights and the checks, but 'dratio predict' cannot "
                "use it: KMM with no penalty, as with --paper, has no ratio at new rows."
            )
        return model

    def run(self) -> tuple[str, dict[str, Any]]:
        context, args, model, target = self.context, self.context.args, self.model, self.target
        context.say(f"Fitting {args.source} to {args.target} ...")
        model.fit(
            self.source,
            X_target=target,
            sample_weight=args.source_weight,
            target_weight=args.target_weight,
        )
        settings = model.to_xarray().attrs
        context.write_rows(self.output, self.source, model.weights_, "weight", settings)
        if self.saved:
            model.save(context.draft(self.saved))
        if self.report:
            model.report(context.draft(self.report))
        summary, diagnostics = model.summary(), model.diagnostics_
        result = {"verdict": summary.verdict, "concerns": summary.concerns, "facts": summary.facts}
        result |= {name: diagnostics[name].item() for name in _FIGURES}
        result |= {
            f"max_{name}": float(abs(diagnostics[name]).max())
            for name in ("smd_before", "smd_after")
        }
        if args.method == "auto":
            settings = dict.fromkeys(_KMM_SETTINGS, "None") | settings
        settings = {k: str(v) if v == np.inf else v for k, v in settings.items()}
        return str(summary), result | {
            "columns": list(map(str, getattr(model, "feature_names_in_", ()))),
            "settings": settings,
            "notes": model.notes_,
        }
