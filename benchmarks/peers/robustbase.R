# Usage: Rscript robustbase.R table PACKAGE NAME FILE   (write one of R's tables as CSV)
#        Rscript robustbase.R judge FILE [FORMULA]      (lmrob, or covMcd without a formula)
# A row is an outlier if it is beyond Bonferroni's bound at 1% for the whole table.
suppressMessages({library(robustbase); library(jsonlite)})
given <- commandArgs(trailingOnly = TRUE)
if (given[1] == "table") {
  data(list = given[3], package = given[2])
  write.csv(as.data.frame(get(given[3])), given[4], row.names = FALSE)
  cat("{}\n")
  quit()
}
rows <- read.csv(given[2])
share <- 0.01 / nrow(rows)
set.seed(1)
if (length(given) > 2) {
  seconds <- system.time(fit <- suppressWarnings(lmrob(as.formula(given[3]), rows)))[["elapsed"]]
  far <- abs(residuals(fit)) > fit$scale * qnorm(1 - share / 2)
} else {
  seconds <- system.time(fit <- suppressWarnings(covMcd(rows)))[["elapsed"]]
  far <- if (is.null(fit$mah)) NA else fit$mah > qchisq(1 - share, ncol(rows))
}
cat(toJSON(list(seconds = seconds, n_outliers = sum(far)), auto_unbox = TRUE, na = "null"), "\n")
