"""Formulas, from text to the rows of a design. formulaic supplies the transforms and contrasts.

The text is read by `tokens`, `terms` and `parsing`; factors get their values in `evaluation`; `survey`,
`levels` and `margins` settle the columns that `design` builds; and `recipe` keeps it all for new tables.
Importing any module of this package needs the `formula` extra.
"""
