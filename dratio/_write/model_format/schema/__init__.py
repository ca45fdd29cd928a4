"""The schema of model formats 2 to 4. Each of the later ones only adds kinds and fields.

A kind's name and its fields' names never change. A class or an attribute may be renamed freely,
with a `split` and a `build` here. A new field needs a default for the files that lack it.
"""

from dratio._write.model_format.schema import calibration, checks, columns, fits, models, stack

KINDS = (
    *models.KINDS,
    *columns.KINDS,
    *fits.KINDS,
    *stack.KINDS,
    *calibration.KINDS,
    *checks.KINDS,
)
