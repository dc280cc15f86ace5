# Time a Weibull tree in partykit once: partykit_weibull.R FILE FORMULA
suppressMessages({library(partykit); library(survival)})
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[1], stringsAsFactors = TRUE)
weibull <- function(y, x, start = NULL, weights = NULL, offset = NULL, ...) {
  survreg(y ~ 0 + x, weights = weights, dist = "weibull", ...)
}
used <- system.time(tree <- mob(as.formula(arguments[2]), data = table, fit = weibull))
cat(sprintf('{"seconds": %f, "n_leaves": %d}\n', used[["user.self"]] + used[["sys.self"]], width(tree)))
