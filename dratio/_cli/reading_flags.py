"""The flags that say how files are read."""

import argparse


def add(parser: argparse.ArgumentParser, choose: bool = True) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("reading")
    if choose:
        either = group.add_mutually_exclusive_group()
        either.add_argument(
            "--columns", action="extend", nargs="+", metavar="NAME", help="use only these columns"
        )
        either.add_argument(
            "--exclude", action="extend", nargs="+", metavar="NAME", help="leave these columns out"
        )
        group.add_argument(
            "--categorical",
            action="extend",
            nargs="+",
            metavar="NAME",
            help="read these columns of codes as categories",
        )
    group.add_argument(
        "--missing",
        action="extend",
        nargs="+",
        metavar="VALUE",
        help="more values that mean missing, such as -99",
    )
    group.add_argument(
        "--decimal",
        choices=[".", ","],
        metavar="MARK",
        help="'.' or ',', where a file is ambiguous",
    )
    group.add_argument(
        "--dates", choices=["dmy", "mdy"], help="the order of dates, where a file is ambiguous"
    )
    group.add_argument(
        "--encoding", metavar="NAME", help="that of text files, such as cp1250 (default: detected)"
    )
    group.add_argument(
        "--storage-options",
        action="extend",
        nargs="+",
        metavar="NAME=VALUE",
        help="fsspec's options for a URL, such as anon=true",
    )
    group.add_argument(
        "--variable", metavar="NAME", help="the array, sheet, ROOT tree or FCS data set in a file"
    )
    group.add_argument(
        "--rows", metavar="DIM", help="the dimension that counts the rows, in NetCDF or Zarr"
    )
    group.add_argument(
        "--no-compensation", action="store_true", help="ignore an FCS file's spillover matrix"
    )
    return group
