"""Conditional likelihood, which the paired-comparison and item response models share.

Item j has the categories 0, 1, ..., and each category c above 0 is a *cell* with a parameter δ_jc.
Given their total r, the answers y to some items have probability exp(−Σ δ_jy) / γ_r, where γ_r is
the coefficient of x^r in Π_j Σ_c exp(−δ_jc) x^c. A model is a linear map from its parameters to δ.
A paired comparison fits the same form: two objects share a fixed number of points.

The items answered and their total make a *stratum*. The likelihood of any set of rows needs only
its count in each cell and in each stratum, and those counts add.
"""
