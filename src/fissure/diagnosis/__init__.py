"""Tell apart the ways in which one regression can fail to fit.

An `Account` of the data has four parts: a scale, curved terms, subgroups and outliers. Each part
has a module that decides it afresh, given the other three, and `settling` repeats those decisions
until none changes. Then `tails` takes back what errors that are not normal explain as well.
"""
