"""Settings that stored models may hold, and that today's estimators spell otherwise."""

from typing import Any

from dratio._write.model_format.kinds import Described


def migrated(value: Any) -> Any:
    """A stored estimator, or any of its settings, in today's terms."""
    if isinstance(value, list):
        return list(map(migrated, value))
    if not isinstance(value, Described):
        return value
    settings = {name: migrated(each) for name, each in value.settings.items()}
    if "KMM" not in value.name and settings.get("max_weight") == "auto":
        settings["max_weight"] = 1000.0
    if isinstance(learners := settings.get("learners"), list):
        settings["learners"] = ["kernel" if each == "kmm" else each for each in learners]
    elif learners == "kmm":
        settings["learners"] = "kernel"
    return Described(value.name, settings)
