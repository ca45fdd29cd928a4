"""From a table's cells to typed columns: numbers, dates, categories and vectors.

`table.py` is the way in. It picks the columns (`choice.py`), takes one pass over them
(`first_pass.py`, `profile.py`), and settles each one's kind, levels and format (`kinds.py`,
`levels.py`, `formats.py`). From then on, `parser.py` turns each chunk into typed values.
"""
