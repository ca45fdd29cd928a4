"""The `balance` package's methods. It needs an older NumPy than dratio, so it runs as a script.

    python balance_peer.py FOLDER METHOD

FOLDER holds source.csv, with a column `draw`, and target.csv or margins.json. The weights and the
seconds that they took are written there as result.npz.
"""

import json
import logging
import sys
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd


def main(folder: Path, method: str) -> None:
    from balance.weighting_methods import cbps, ipw, rake

    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    weigh = {"ipw": ipw.ipw, "cbps": cbps.cbps, "rake": rake.rake}[method]
    if (folder / "target.csv").exists():
        target = pd.read_csv(folder / "target.csv")
        population, options = (target, pd.Series(1.0, target.index)), {}
    else:
        margins = json.loads((folder / "margins.json").read_text())
        population, options = (None, None), {"target_margins": margins, "transformations": None}
    found, seconds = [], 0.0
    for _, rows in pd.read_csv(folder / "source.csv").groupby("draw"):
        rows = rows.drop(columns="draw").reset_index(drop=True)
        start = time.perf_counter()
        result = weigh(rows, pd.Series(1.0, rows.index), *population, **options)
        seconds += time.perf_counter() - start
        found.append(np.asarray(result["weight"], float))
    np.savez(folder / "result.npz", weights=np.array(found), seconds=seconds)


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
