"""`dratio drift`."""

import json
from typing import Any

import pandas as pd

import dratio
from dratio._checks import alarms
from dratio._cli.context import Context
from dratio._cli.grammar import DRIFT_FOUND
from dratio._core.errors import InputError
from dratio._read.sample import finder
from dratio._write import writers

_PRINTED_WINDOWS = 30


class Drift:
    model = "drift"

    def __init__(self, context: Context) -> None:
        self.context, args = context, context.args
        if not 0 <= (args.fail_on_drift or 0) < 1:
            raise InputError(
                "--fail-on-drift takes a share of the rows, such as 0.05 for 5 points."
            )
        for side in ("reference", "stream"):
            context.locate(side, getattr(args, side))
        self.output = context.destination(args.output, writers.TABLE_FORMATS)
        self.report = context.destination(args.report, endings=(".html", ".htm", ""))
        self.source = context.read("reference", args.reference)
        self.target = context.read("stream", args.stream)
        if args.by is not None:
            finder(self.target).require(args.by)

    def run(self) -> tuple[str, dict[str, Any]]:
        args = self.context.args
        self.context.say(f"Comparing {args.stream} with {args.reference} ...")
        table = dratio.drift(
            self.source,
            self.target,
            args.by,
            period=args.period,
            reference_weight=args.reference_weight,
            stream_weight=args.stream_weight,
            report=self.report,
            **self.context.settings(),
        )
        flat, notes = table.reset_index(), table.attrs["notes"]
        if args.by is None:
            table = pd.concat({"all": table}, names=["window"])
        elif flat["window"].dtype == object:
            flat["window"] = flat["window"].map(alarms.written)
        if self.output:
            writers.write_table(self.output, flat)
        headline, lines = alarms.described(table, _PRINTED_WINDOWS, args.fail_on_drift or 0.0)
        if lines and args.fail_on_drift is not None:
            self.context.exit_code = DRIFT_FOUND
        rows = json.loads(flat.to_json(orient="records", date_format="iso", double_precision=15))
        text = "\n  ".join([headline, *lines])
        return text, {"drift": bool(lines), "table": rows, "notes": notes}
