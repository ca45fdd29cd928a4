"""The flags of `dratio drift`."""

from dratio._cli import reading_flags
from dratio._cli.grammar import DATA, Commands, add_command, add_running, add_settings


def add(commands: Commands) -> None:
    parser = add_command(
        commands,
        "drift",
        "find the columns of a stream that have moved from a reference, window by window",
        "dratio drift train.parquet 'logs/*.parquet' --by time --period week --fail-on-drift",
    )
    parser.add_argument(
        "reference", help=f"the rows to compare with, such as training data: {DATA}"
    )
    parser.add_argument("stream", help="the new rows to check, given in the same way")
    parser.add_argument("-o", "--output", metavar="OUT", help="also write the whole table")
    parser.add_argument("--report", metavar="FILE", help="also write an HTML report")
    group = parser.add_argument_group("windows")
    group.add_argument(
        "--by",
        metavar="NAME",
        help="the column that cuts the stream into windows; if the reference has it too, its own "
        "variation sets the alarms' thresholds",
    )
    group.add_argument(
        "--period",
        help="the length of a window, if --by holds dates: hour, day, week, month, quarter or year",
    )
    group.add_argument(
        "--fail-on-drift",
        nargs="?",
        type=float,
        const=0.0,
        metavar="DISTANCE",
        help="exit with code 7 on any alarm, or only on those whose distance is over this share "
        "of the rows, such as 0.05",
    )
    for side in ("reference", "stream"):
        group.add_argument(f"--{side}-weight", metavar="NAME", help=f"the {side}'s design weights")
    reading_flags.add(parser)
    add_settings(parser, {})
    add_running(parser, long=True)
