# Fit R's survival models to both sides of a split of gbsg2.csv. Run from the project's root:
# Rscript tests/reference/regression/survival.R > tests/reference/regression/survival.csv
library(survival)
table <- read.csv("data/gbsg2.csv")
table$weight <- 0.5 + table$tsize / 32.1
new <- data.frame(horTh = "yes", pnodes = 3, tsize = 20)
cat("model,variant,side,quantity,value\n")
for (model in c("weibull", "exponential", "lognormal", "loglogistic", "efron", "breslow")) {
  for (variant in c("plain", "weighted")) for (side in c("left", "right")) {
    rows <- table[(table$progrec <= 24) == (side == "left"), ]
    formula <- Surv(time, cens) ~ horTh + pnodes
    if (variant == "plain") rows$weight <- 1 else {
      formula <- Surv(ceiling(4 * time), cens) ~ horTh + pnodes + offset(tsize / 100)
    }
    if (model %in% c("efron", "breslow")) {
      fit <- coxph(formula, rows, weights = weight, ties = model, robust = FALSE, eps = 1e-11)
      found <- list(
        coefficient = coef(fit),
        survival = summary(survfit(fit, new), times = c(1, 4))$surv,
        score = t(head(residuals(fit, "score", weighted = TRUE), 4))
      )
    } else {
      fit <- survreg(formula, rows, weights = weight, dist = model, rel.tolerance = 1e-13)
      found <- list(coefficient = c(coef(fit), if (model != "exponential") log(fit$scale)))
      if (variant == "plain") found$quantile <- predict(fit, new, type = "quantile", p = c(0.1, 0.5))
    }
    found$std_error <- sqrt(diag(vcov(fit)))
    found$log_likelihood <- fit$loglik[2]
    for (name in names(found)) {
      cat(sprintf("%s,%s,%s,%s,%.12g\n", model, variant, side, name, found[[name]]), sep = "")
    }
  }
}
