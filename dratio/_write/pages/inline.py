"""A report as a notebook shows it."""

import os
from dataclasses import dataclass
from html import escape
from importlib import import_module
from pathlib import Path
from typing import TypeAlias

from dratio._core.errors import InputError
from dratio._write import destinations, writers

Destination: TypeAlias = str | os.PathLike[str] | bool | None
"""A report's path, True for a notebook's cell, or None for no report."""


@dataclass(frozen=True, repr=False)
class Report:
    """A whole HTML page. A notebook shows it in a frame, so that their styles do not mix."""

    html: str

    def __repr__(self) -> str:
        return "<dratio report>"

    def _repr_html_(self) -> str:
        style = "width: 100%; height: 48em; border: 1px solid #ddd; background: white"
        return (
            f'<iframe title="Report" sandbox style="{style}" srcdoc="{escape(self.html)}"></iframe>'
        )


def check(destination: Destination) -> None:
    """Raise an InputError now, before the work, if the report could not be delivered."""
    if destination is True:
        try:
            import_module("IPython.display")
        except ImportError as error:
            raise InputError(
                "report=True shows the report in a notebook. Elsewhere, give a path for it."
            ) from error
    elif destination is not None and destination is not False:
        destinations.check(Path(destination), "report")


def deliver(page: str, destination: Destination) -> Report:
    report = Report(page)
    if destination is True:
        import_module("IPython.display").display(report)
    elif destination is not None and destination is not False:
        writers.write_page(Path(destination), page)
    return report
