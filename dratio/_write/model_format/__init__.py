"""The model file, which docs/model-format.md describes.

`schema` states what is written, and `v1` migrates format 1 as it is read. The tests hold files of
every released format.
"""
