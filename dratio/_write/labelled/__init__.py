"""Writing SPSS and Stata files, whose columns have codes, labels and declared missing values.

`variables` says what each column is, `limits` cuts that to what the format allows, and `file`
hands it to pyreadstat.
"""
