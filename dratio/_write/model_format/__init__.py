"""The model file. docs/model-format.md describes it.

`v2` is the schema that is written. Each older format has a module that migrates it as it is read,
and tests/fixtures holds files of every released format.
"""
