"""The data frames that `estimate` and `effect` give, with what else they hand over."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import pandas as pd

from dratio._core.errors import InputError
from dratio._infer import arm_balance
from dratio._infer.banner import Banner
from dratio._infer.tables import OutcomeWeights
from dratio._read.files.formats import format_of
from dratio._read.names import listed
from dratio._write import banner_book, writers

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class _AnyFrame(type):
    def __instancecheck__(cls, instance: object) -> bool:
        """Count any data frame as an instance, so that `assert_frame_equal` accepts a plain one."""
        return isinstance(instance, pd.DataFrame)


class Answers(pd.DataFrame, metaclass=_AnyFrame):
    """A table of answers, whose weights, banner and balance survive `round`, `copy` and the like.

    Those cannot go in `attrs`, which `concat` compares and Parquet files store.
    """

    _metadata = ["weights_", "banner_", "balance_", "_banner"]  # noqa: RUF012
    weights_: OutcomeWeights | None = None
    """The weights behind each outcome."""
    banner_: pd.DataFrame | None = None
    """For a banner, the questions by the groups, with their bases."""
    balance_: pd.DataFrame | None = None
    """For an effect, Table 1: each covariate in each arm, before and after weighting."""
    _banner: Banner | None = None

    @property
    def _constructor(self) -> type["Answers"]:
        return Answers

    @classmethod
    def of(cls, table: pd.DataFrame, weights: OutcomeWeights, banner: Banner | None = None) -> Self:
        found = cls(table)
        found.attrs, found.weights_, found._banner = table.attrs, weights, banner
        found.banner_ = None if banner is None else banner.frame()
        return found

    def write_banner(self, path: str | os.PathLike[str]) -> None:
        """Write the banner as a formatted workbook (.xlsx), or its figures as any other table."""
        if (banner := self._banner) is None:
            raise InputError('This table is not a banner. Ask for one, as in by=[[], ["sex"]].')
        writers.check_format(path := Path(path), writers.TABLE_FORMATS)
        if format_of(path.name) == "excel":
            is_unreliable = banner.verdict == "unreliable"
            title = "Unreliable estimates: see Notes" if is_unreliable else "Weighted estimates"
            banner_book.write(path, banner, title, _notes(banner, self.attrs))
        else:
            wide = banner.frame()
            wide.columns = list(map(": ".join, wide.columns))
            writers.write_table(path, wide.reset_index())

    def love_plot(self) -> "Figure":
        """For an effect, the arms' standardised differences before and after weighting."""
        from dratio._write.pages import plots, study  # Importing matplotlib is slow.

        if self.balance_ is None:
            raise InputError("Only the table of an effect has a love plot. Use dratio.effect.")
        return plots.love_plot(arm_balance.differences(self.balance_), study.DIFFERENCE)


def banner_of(table: Answers) -> Banner | None:
    return table._banner


def _without_advice(note: str) -> str:
    """Drop a note's sentences that name a flag.

    They are for the analyst, not a workbook's reader.
    """
    first, *others = re.split(r"(?<=\.) (?=[A-Z])", note)
    return " ".join([first, *(sentence for sentence in others if "--" not in sentence)])


def _notes(banner: Banner, attrs: Mapping[Any, Any]) -> dict[str, list[str]]:
    covariates, concerns = listed(attrs["covariates"], 50), attrs["concerns"]
    method = [
        f"The figures are weighted on {covariates}." if covariates else "The weights are as given.",
        f"Estimator: {attrs['estimator']}.",
        "The unweighted base is the number of people who answered. The effective base is Kish's: "
        "the number of equally weighted people that would be as precise.",
    ]
    notes = [_without_advice(line) for line in attrs["notes"] if line not in concerns]
    return {"Method": method, "Key": banner.key(), "Concerns": concerns, "Notes": notes}
