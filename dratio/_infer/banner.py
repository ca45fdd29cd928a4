"""A banner: each question against the total and several variables, side by side."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import takewhile

import numpy as np
import pandas as pd

from dratio._checks.verdict import FEW_ROWS, worst
from dratio._data.answer_options import question_of
from dratio._data.variables import Outcome

BASE, EFFECTIVE_BASE = "Base, unweighted", "Base, effective"
SMALL_BASE = 100
_PUNCTUATION = " -\u2013\u2014:;,[]()"


def _decimals(cells: pd.DataFrame) -> int:
    """The decimals that show three digits of the largest figure, and one of the median error."""
    sizes = np.array([cells["value"].abs().max() / 100, cells["standard_error"].dropna().median()])
    sizes = sizes[np.isfinite(sizes) & (sizes > 1e-9)]
    return int(np.clip(-np.floor(np.log10(sizes)), 0, 8).max(initial=0))


def flag(effective_base: float) -> str:
    return "**" if effective_base < FEW_ROWS else "*" if effective_base < SMALL_BASE else ""


@dataclass(frozen=True)
class Table:
    """One question of a banner. Its frames have a row for each answer, and the banner's columns."""

    title: str
    values: pd.DataFrame
    marks: pd.DataFrame
    """The letters of the columns that each figure exceeds, or a dagger if it is unreliable."""
    bases: pd.Series
    effective_bases: pd.Series
    is_share: bool
    """Whether the values are shares, which are held as percentages."""
    decimals: int

    def as_text(self, measure: str, gap: str = " ") -> pd.DataFrame:
        """The question's figures and bases as text.

        `measure` names the row of a question without levels, and `gap` comes before the letters.
        """
        figures = self.values.map(f"{{:z,.{self.decimals}f}}".format, "ignore").fillna("-")
        shown = (figures + gap + self.marks).map(str.strip)
        shown.index = [(row or measure) + ", %" * self.is_share for row in shown.index]
        effective = self.effective_bases.map(lambda size: f"{size:,.0f}{flag(size)}", "ignore")
        bases = {BASE: self.bases.map("{:,.0f}".format, "ignore"), EFFECTIVE_BASE: effective}
        return pd.concat([shown, pd.DataFrame(bases).T.fillna("-")])


def _distinct(titles: Mapping[str, str]) -> dict[str, str]:
    """Make the titles distinct.

    Files cut long labels short, so two columns may have the same one.
    """
    counts = Counter(titles.values())
    return {name: own if counts[own] == 1 else f"{own} ({name})" for name, own in titles.items()}


def _shared_words(labels: Sequence[str]) -> tuple[str, list[str]]:
    """The words with which some labels all begin, or else end; and the rest of each."""
    for step in 1, -1:
        words = [label.split()[::step] for label in labels]
        shared = [
            own[0] for own in takewhile(lambda w: len(set(w)) == 1, zip(*words, strict=False))
        ]
        if len(shared) > 1 and all(len(own) > len(shared) for own in words):
            rests = (" ".join(own[len(shared) :][::step]) for own in words)
            return " ".join(shared[::step]).strip(" -:"), [r.strip(_PUNCTUATION) for r in rests]
    return "", list(labels)


def _box_name(outcome: Outcome) -> str:
    column = outcome.encoded
    return column.levels[0] if len(column.levels) == 1 else dict(column.value_labels).get("1", "")


def _tick_boxes(
    flat: pd.DataFrame, outcomes: Sequence[Outcome], titles: Mapping[str, str]
) -> Iterator[tuple[str, str, dict[str, str]]]:
    """The sets of 0-or-1 columns that are one question: its name, its title and their options."""
    questions = defaultdict(list)
    for outcome in (each for each in outcomes if each.is_share and not each.levels):
        stem = question_of(outcome.name) or ""
        if len(stem) > 3 or stem[-1:].isdigit():  # The columns is_old and is_rich are no question.
            questions[stem].append(outcome)
    for stem, boxes in questions.items():
        names = [each.name for each in boxes]
        bases = {tuple(flat["n"][flat["outcome"] == name]) for name in names}
        if len(boxes) > 1 and len(bases) == 1:
            title, rests = _shared_words([titles.get(name, "") for name in names])
            choices = rests, list(map(_box_name, boxes)), names
            options = next(own for own in choices if all(own) and len(set(own)) == len(own))
            yield stem, title or stem, dict(zip(names, options, strict=True))


@dataclass(frozen=True)
class Banner:
    cells: pd.DataFrame
    """The table of answers, with each row's question, answer and column in the banner."""
    level: float
    measure: str
    """The name of a figure that is not a share, such as "Mean"."""

    @classmethod
    def of(
        cls,
        table: pd.DataFrame,
        outcomes: Sequence[Outcome],
        titles: Mapping[str, str],
        level: float,
        measure: str,
    ) -> "Banner":
        """Arrange a table of answers as a banner.

        `titles` are the columns' labels in their file.
        """
        flat = table.reset_index()
        cells = flat.assign(
            question=flat["outcome"], answer=flat["level"].map(str) if "level" in flat else ""
        )
        questions = {each.name: titles.get(each.name) or each.name for each in outcomes}
        shares: Collection[str] = {y.name for y in outcomes if y.is_share and measure == "Mean"}
        for stem, title, options in _tick_boxes(flat, outcomes, titles):
            rows, name = flat["outcome"].isin(list(options)), f"{stem}_*"
            questions = {k: own for k, own in questions.items() if k not in options} | {name: title}
            cells.loc[rows, "question"] = name
            cells.loc[rows, "answer"] = flat["outcome"][rows].map(options)
        variables = {name: titles.get(name) or name for name in flat["variable"]}
        cells["question"] = cells["question"].map(_distinct(questions))
        cells["variable"] = cells["variable"].map(_distinct(variables))
        cells["is_share"] = flat["outcome"].isin(shares)
        cells["value"] = flat["estimate"] * np.where(cells["is_share"], 100, 1)
        is_unreliable = (flat["verdict"] == "unreliable") & flat["estimate"].notna()
        cells["marks"] = flat["higher_than"].mask(is_unreliable, "\u2020")
        return cls(cells, level, measure)

    @property
    def columns(self) -> pd.MultiIndex:
        """Each column's variable, group and letter."""
        labels = self.cells[["variable", "group", "letter"]].drop_duplicates()
        return pd.MultiIndex.from_frame(labels, names=[None] * 3)

    @property
    def verdict(self) -> str:
        """The worst verdict, leaving out the columns that are flagged as too small to test."""
        cells = self.cells
        counted = cells["verdict"][(cells["letter"] == "") | (cells["effective_n"] >= FEW_ROWS)]
        return worst(counted if len(counted) else cells["verdict"])

    def tables(self) -> Iterator[Table]:
        columns = self.columns
        for title, own in self.cells.groupby("question", sort=False):
            wide = own.set_index(["answer", "variable", "group", "letter"])
            answers, is_share = pd.unique(own["answer"]), bool(own["is_share"].iloc[0])
            rows = [wide.loc[answer].reindex(columns) for answer in answers]
            values, marks = (
                pd.DataFrame([row[name] for row in rows], answers) for name in ("value", "marks")
            )
            bases = rows[0]["n"], rows[0]["effective_n"]
            decimals = 1 if is_share else _decimals(own)
            yield Table(str(title), values, marks.fillna(""), *bases, is_share, decimals)

    def frame(self) -> pd.DataFrame:
        """The figures and the bases as numbers. Shares are in percent, with one decimal."""
        frames = {}
        for own in self.tables():
            values = own.values.round(1) if own.is_share else own.values
            names = [(row or "Estimate") + ", %" * own.is_share for row in values.index]
            bases = pd.DataFrame({BASE: own.bases, EFFECTIVE_BASE: own.effective_bases.round()})
            frames[own.title] = pd.concat([values.set_axis(names), bases.T])
        return pd.concat(frames, names=["question", "answer"]).droplevel(2, axis=1)

    def measure_of(self, table: Table) -> str:
        return "Share" if table.is_share else self.measure

    def key(self) -> list[str]:
        """What the letters and the flags mean."""
        lines = [
            "A letter names a column of the same variable whose figure is lower, at the "
            f"{100 * (1 - self.level):.3g}% level. Each pair is tested alone, allowing for the "
            "weights and the design."
        ]
        if (self.cells["effective_n"] < SMALL_BASE).any():
            lines.append(
                f"* The effective base is under {SMALL_BASE}. ** It is under {FEW_ROWS}, and the "
                "column is not tested."
            )
        if (self.cells["marks"] == "\u2020").any():
            lines.append("\u2020 The figure is unreliable.")
        return lines

    def parts(self, most: int) -> list[list[int]]:
        """The columns' positions in runs that fit a page. Each run begins with any total."""
        columns = self.columns.to_frame(False)
        total = [int(k) for k in columns.index[columns[2] == ""]]
        parts, room = [list(total)], most - len(total)
        for _, own in columns.drop(total).groupby(0, sort=False):
            for start in range(0, len(own), room):
                run = list(own.index[start : start + room])
                if len(parts[-1]) + len(run) > most:
                    parts.append(list(total))
                parts[-1] += run
        return parts

    def as_text(self) -> str:
        lines = []
        for own in self.tables():
            lines += [own.title, own.as_text(self.measure_of(own)).to_string(), ""]
        return "\n".join([*lines, *self.key()])
