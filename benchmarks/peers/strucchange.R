# Usage: Rscript strucchange.R FILE   (date the breaks of y ~ x, in segments of at least 5%)
suppressMessages({library(strucchange); library(jsonlite)})
rows <- read.csv(commandArgs(trailingOnly = TRUE)[1])
seconds <- system.time(found <- breakpoints(y ~ x, data = rows, h = 0.05))[["elapsed"]]
cat(toJSON(list(seconds = seconds, cuts = I(found$breakpoints)), auto_unbox = TRUE), "\n")
