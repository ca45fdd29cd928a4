"""`dratio divergence`, `dratio closure` and `dratio novelty`."""

from typing import Any

import numpy as np

from dratio import Counts, load
from dratio._api import divergences, novelty, options
from dratio._api.base import RatioEstimator, inputs_of
from dratio._cli.context import Context
from dratio._core.errors import InputError
from dratio._read.files import listing
from dratio._write import writers

_FLAGGED = 0.01


class _OfTwoSamples:
    def __init__(self, context: Context) -> None:
        self.context, args = context, context.args
        context.locate("source", args.source)
        context.locate("target", args.target)
        self.source = context.read("source", args.source)
        self.target = context.read("target", args.target)
        counts = args.target_counts
        self.population = Counts(self.target, counts) if counts else self.target
        self.weights = {"sample_weight": args.source_weight, "target_weight": args.target_weight}


class Divergence(_OfTwoSamples):
    model = "divergence"

    def __init__(self, context: Context) -> None:
        options.number("--level", context.args.level, high=1)
        super().__init__(context)
        self.seed = options.seed(context.settings().get("random_state", 0))
        self.output = context.destination(context.args.output, writers.TABLE_FORMATS)

    def run(self) -> tuple[str, dict[str, Any]]:
        args = self.context.args
        self.context.say(f"Measuring {args.target} from {args.source} ...")
        inputs = inputs_of(self.source, self.population, **self.weights)
        table = divergences.of_inputs(inputs, self.seed, args.level)
        if self.output:
            writers.write_table(self.output, table.reset_index())
        rows = table.reset_index().replace({np.inf: None}).to_dict("records")
        return table.rename_axis(None).to_string(float_format="%.3f"), {"table": rows}


class Closure(_OfTwoSamples):
    def __init__(self, context: Context) -> None:
        args = context.args
        self.model = load(args.model)
        if not isinstance(self.model, RatioEstimator):
            raise InputError(
                f"{args.model} is a {type(self.model).__name__}. A closure test needs one ratio, "
                "from 'dratio weights --model' without --by."
            )
        context.inputs["model"] = listing.find(args.model, "model")
        super().__init__(context)
        self.report = context.destination(args.report, endings=(".html", ".htm", ""))

    def run(self) -> tuple[str, dict[str, Any]]:
        args, source = self.context.args, self.source
        self.context.say(f"Checking {args.model} on {args.source} and {args.target} ...")
        found = self.model.closure(
            source, X_target=self.population, report=self.report, **self.weights
        )
        return str(found), {
            "verdict": found.verdict,
            "concerns": found.concerns,
            "facts": found.facts,
        }


class Novelty:
    def __init__(self, context: Context) -> None:
        self.context, args = context, context.args
        context.locate("reference", args.reference)
        context.locate("input", args.data)
        self.seed = options.seed(context.settings().get("random_state", 0))
        self.output = context.destination(args.output, writers.TABLE_FORMATS)
        self.reference = context.read("reference", args.reference)
        self.data = context.read("input", args.data)
        context.check_rows(self.output, self.data, "score", 1)

    def run(self) -> tuple[str, dict[str, Any]]:
        args = self.context.args
        self.context.say(f"Scoring {args.data} against {args.reference} ...")
        found = novelty.scorer(self.reference, self.data, self.seed)(self.data)
        if not (count := len(found)):
            raise InputError(f"There are no rows in {args.data}. Export it again.")
        scores, p_values = found[:, 0], found[:, 1]
        self.context.write_rows(self.output, self.data, scores, "score", {}, {"p_value": p_values})
        flagged = int((p_values <= _FLAGGED).sum())
        text = (
            f"{flagged:,} of {count:,} rows have a p-value of {_FLAGGED} or less. If no row were "
            f"novel, up to about {_FLAGGED * count:,.0f} would."
        )
        return text, {"rows": count, "flagged": flagged, "level": _FLAGGED}
