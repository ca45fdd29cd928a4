"""What every command goes through: its cluster, its checkpoint, its outputs and its result."""

import contextlib
import json
import logging
import os
import warnings
from argparse import Namespace
from typing import Any

import dask

import dratio
from dratio._cli import job_file
from dratio._cli.context import Context
from dratio._cli.grammar import UNRELIABLE
from dratio._cli.parser import CLUSTER_FLAGS
from dratio._clusters.connect import connected
from dratio._clusters.spec import ClusterSpec, cluster_spec
from dratio._core.errors import DratioWarning, collected_notes
from dratio._core.registry import resolve
from dratio._engine import progress

_COMMANDS = {
    "demo": "dratio._cli.demo:Demo",
    "weights": "dratio._cli.weights:Weights",
    "replicates": "dratio._cli.inference_commands:DesignReplicates",
    "predict": "dratio._cli.predict:Predict",
    "kde": "dratio._cli.density_commands:Kde",
    "compare": "dratio._cli.density_commands:Compare",
    "estimate": "dratio._cli.inference_commands:EstimateCommand",
    "effect": "dratio._cli.inference_commands:EffectCommand",
    "drift": "dratio._cli.drift:Drift",
    "novelty": "dratio._cli.judging_commands:Novelty",
    "divergence": "dratio._cli.judging_commands:Divergence",
    "closure": "dratio._cli.judging_commands:Closure",
}
_PLACES = {"scheduler", "scheduler_file", "workers"}


def _cluster(args: Namespace) -> ClusterSpec:
    """Flags come first, then the job file, then the environment."""
    flags = {name: getattr(args, name) for name in CLUSTER_FLAGS if getattr(args, name) is not None}
    described = getattr(args, "cluster", {})
    if "workers" in flags:
        described = {}
    elif flags.keys() & _PLACES:
        described = {k: v for k, v in described.items() if k == "wait" or k.startswith("tls")}
    settings, address = described | flags, os.environ.get("DASK_SCHEDULER_ADDRESS")
    if address and not settings.keys() & _PLACES and settings.get("kind", "existing") == "existing":
        settings["scheduler"] = address
    return cluster_spec(settings or ({"workers": 2} if args.command == "demo" else {}))


def _run(args: Namespace, context: Context) -> tuple[str, dict[str, Any]]:
    name = args.command
    if name == "weights" and args.replicates and not (args.target or args.margins):
        name = "replicates"
    spec, command = _cluster(args), resolve(_COMMANDS[name])(context)
    if getattr(args, "dry_run", False):
        from dratio._cli import dry_run  # It imports distributed, which is slow.

        return dry_run.describe(command, spec)
    with contextlib.ExitStack() as stack:
        folder = getattr(args, "checkpoint", None)
        saved = folder and stack.enter_context(dratio.checkpoint(folder))
        stack.enter_context(context.outputs)
        stack.enter_context(connected(spec))
        try:
            with progress.plan(working=9, writing=1):
                text, result = command.run()
        except Exception:
            context.require_unchanged_inputs()  # That would be the true cause.
            raise
        context.require_unchanged_inputs()
    if saved and saved.reused:
        context.say(f"Reused {saved.reused} finished chunks from {args.checkpoint}.")
    return text, result | ({"chunks_reused": saved.reused} if saved else {})


def execute(args: Namespace) -> int:
    args = job_file.arguments(args) if args.command == "run" else args
    if (getattr(args, "target_weight", None) or "").lower() in ("none", "false"):
        args.target_weight = False
    context, show = Context(args), warnings.showwarning

    def note(message: Any, category: type[Warning], *rest: Any) -> None:
        if not issubclass(category, DratioWarning):
            show(message, category, *rest)
        elif str(message) not in context.notes:
            context.notes.append(str(message))
            progress.say(f"dratio: warning: {message}")

    # Dask logs what it then raises, and the message that follows says it once.
    logging.disable(logging.NOTSET if os.environ.get("DRATIO_DEBUG") else logging.CRITICAL)
    try:
        with (
            collected_notes() as notes,
            warnings.catch_warnings(action="always", category=DratioWarning),
            dask.config.set({"dratio.progress": not args.quiet}),
        ):
            warnings.showwarning = note  # type: ignore[assignment]
            text, result = _run(args, context)
    finally:
        logging.disable(logging.NOTSET)
    notes = list(dict.fromkeys([*notes, *result.get("notes", ())]))
    for line in notes:
        if line not in context.notes:
            context.say(f"dratio: note: {line}")
    written = [] if getattr(args, "dry_run", False) else list(map(str, context.destinations))
    if args.json:
        added = {"notes": notes, "warnings": context.notes, "outputs": written}
        print(json.dumps(result | added, indent=1))
    else:
        print(text + (f"\nWrote {', '.join(written)}." if written else ""))
    return UNRELIABLE if result.get("verdict") == "unreliable" else context.exit_code
