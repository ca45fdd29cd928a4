"""The flags that say how files are read."""

import argparse

from dratio._cli.grammar import add_options

_CHOICE = {
    "--columns NAME ...": "use only these columns",
    "--exclude NAME ...": "leave these columns out",
}
_FORMATS = {
    "--numeric NAME ...": "read these columns as the numbers written, without units or labels",
    "--recode NAME:OLD=NEW ...": "replace a column's value, as in smokes:none=0; leave NEW out "
    "to make it missing",
    "--first-year N": "the first year that two digits can stand for, such as 1930",
    "--missing VALUE ...": "more values that mean missing, such as -99",
    "--encoding NAME": "the encoding of text, SPSS or Stata files, such as cp1250 (default: "
    "detected)",
    "--storage-options NAME=VALUE ...": "fsspec's options for a URL, such as anon=true",
    "--variable NAME": "which array, sheet, ROOT tree or FCS data set of a file to read",
    "--rows DIM": "the dimension that counts the rows, in NetCDF or Zarr",
    "--no-compensation": "ignore an FCS file's spillover matrix",
}


def add(parser: argparse.ArgumentParser, choose: bool = True) -> argparse._ArgumentGroup:
    group, when = parser.add_argument_group("reading"), "where a file is ambiguous"
    if choose:
        add_options(group.add_mutually_exclusive_group(), _CHOICE)
        add_options(group, {"--categorical NAME ...": "read these columns of codes as categories"})
    group.add_argument(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help=f"the decimal mark, '.' or ',', {when}",
    )
    group.add_argument("--dates", choices=["dmy", "mdy"], help=f"the order of dates, {when}")
    add_options(group, _FORMATS)
    return group
