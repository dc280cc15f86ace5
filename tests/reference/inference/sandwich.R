# Writes sandwich.json. Run it from the project's root.
library(sandwich)
d <- read.csv("data/cps1985.csv")
d$group <- d$experience
d$member <- d$union == "yes"
fits <- list(
  linear = lm(wage ~ education + gender, d),
  logistic = glm(member ~ education + gender, binomial, d, epsilon = 1e-13)
)
errors <- function(V) unname(sqrt(diag(V)))
results <- lapply(fits, function(fit) list(
  rows = errors(vcovHC(fit, type = "HC3")),
  clusters = errors(vcovCL(fit, cluster = d$group, type = "HC3", cadjust = TRUE))
))
jsonlite::write_json(results, "tests/reference/inference/sandwich.json", digits = 10, pretty = TRUE)
