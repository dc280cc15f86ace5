"""Tell apart the ways in which one regression can fail to fit.

A check looks at a `Candidate` model, and may propose a `Remedy` with its test and its picture.
`selection` applies the remedies for the mean (`scale`, `terms`), best first, and drops any that a
later one explains. The checks of `rows`, `errors` and `dependence` then run once.
"""
