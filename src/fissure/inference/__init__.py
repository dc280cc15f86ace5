"""The variance layer. Scores and a description of the rows go in; covariances come out."""
