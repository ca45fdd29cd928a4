"""The flags of `dratio kde` and `dratio compare`."""

from dratio._cli import reading_flags
from dratio._cli.grammar import DATA, Commands, add_command, add_running, add_settings


def add(commands: Commands) -> None:
    size = {
        "components": "the most kernels (default 200)",
        "bandwidth": "scott, silverman, cv, auto (suits the size), a number, or one a column",
    }
    parser = add_command(
        commands,
        "kde",
        "condense a sample into a sparse kernel density estimate",
        "dratio kde 'cells/*.fcs' -o cells.dratio --components 500",
    )
    parser.add_argument("data", help=DATA)
    parser.add_argument(
        "-o",
        "--output",
        required=True,
        metavar="OUT",
        help="the model; or .csv, .tsv or .parquet for its centres",
    )
    reading = reading_flags.add(parser)
    reading.add_argument("--weight", metavar="NAME", help="the column of design weights")
    reading.add_argument("--counts", metavar="NAME", help="the rows are cells, with these counts")
    others = {
        "tol": "the relative L2 error to reach",
        "max-kl": "the KL divergence to reach",
        "centers": "free or rows",
        "method": "auto, or the poster's ise or kfs",
        "penalty": "l1, l2 or l0, for ise and kfs",
        "alpha": "the penalty's strength",
    }
    add_settings(parser, size | others)
    add_running(parser, long=True)

    parser = add_command(
        commands,
        "compare",
        "give the KL divergence between every two samples",
        "dratio compare patients/*.fcs --arcsinh 150 -o kl.csv --plot map.png",
    )
    parser.add_argument(
        "samples", nargs="+", help="data files or models from 'dratio kde'; each file is one sample"
    )
    parser.add_argument("-o", "--output", metavar="OUT", help="the matrix: .csv, .tsv or .parquet")
    parser.add_argument("--plot", metavar="FILE", help="a map of the samples: .png, .svg or .pdf")
    reading_flags.add(parser).add_argument(
        "--arcsinh", type=float, metavar="C", help="take arcsinh(x / C) first, as in cytometry"
    )
    add_settings(parser, size)
    add_running(parser)
