"""Fail unless every requirement of the product is installed at its declared lowest version.

A resolver quietly takes a later one where the declared versions do not fit together.
"""

import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

from packaging.requirements import Requirement
from packaging.version import Version

project = tomllib.loads(Path("pyproject.toml").read_text())["project"]
declared = list(project["dependencies"])
for extra, lines in project["optional-dependencies"].items():
    if extra not in ("dev", "bench"):
        declared += lines

faults = []
for requirement in map(Requirement, declared):
    if requirement.name == project["name"]:
        continue
    found = Version(version(requirement.name))
    limits = [Version(rule.version) for rule in requirement.specifier if rule.operator == ">="]
    # ">=2025.1" is met by the first release of 2025.1, whatever its last number.
    if not any(found.release[: len(limit.release)] == limit.release for limit in limits):
        faults.append(f"{requirement} is declared, but the lowest that installs is {found}.")
sys.exit("\n".join(faults) or None)
