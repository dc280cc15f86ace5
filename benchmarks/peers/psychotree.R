# Time a psychotree tree: psychotree.R MODEL FILE N_RESPONSES REPEATS
# The file's first columns are the responses, and the others are split on.
suppressMessages(library(psychotree))
arguments <- commandArgs(trailingOnly = TRUE)
table <- read.csv(arguments[2], stringsAsFactors = TRUE)
responses <- seq_len(as.integer(arguments[3]))
data <- table[-responses]
y <- as.matrix(table[responses])
data$y <- if (arguments[1] == "bradley_terry") paircomp(y) else y
grow <- switch(arguments[1],
  bradley_terry = bttree, rasch = raschtree, rating_scale = rstree, partial_credit = pctree
)
seconds <- Inf
for (run in seq_len(as.integer(arguments[4]))) {
  seconds <- min(seconds, system.time(tree <- grow(y ~ ., data = data))[["elapsed"]])
}
cat(sprintf('{"seconds": %f, "leaves": %d}\n', seconds, width(tree)))
