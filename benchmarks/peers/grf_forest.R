# Arguments: the training rows, the new rows, the file for the estimates, and the threads.
suppressMessages(library(grf))
given <- commandArgs(trailingOnly = TRUE)
rows <- read.csv(given[1])
X <- as.matrix(rows[, -(1:2)])
new <- as.matrix(read.csv(given[2])[, -(1:2)])
threads <- as.integer(given[4])

memory <- function(field) {
  line <- grep(field, readLines("/proc/self/status"), value = TRUE)
  1024 * as.numeric(gsub("[^0-9]", "", line))
}
before <- memory("VmRSS")
seconds <- system.time({
  forest <- causal_forest(X, rows$y, rows$w, num.trees = 2000, num.threads = threads, seed = 1)
  found <- predict(forest, new, estimate.variance = TRUE, num.threads = threads)
})[["elapsed"]]
write.csv(found, given[3], row.names = FALSE)
cat(sprintf('{"seconds": %f, "bytes": %.0f}\n', seconds, memory("VmHWM") - before))
