# Run from the project's root. Each model has the leaves as a factor, whose first level is the left.
suppressMessages({library(lme4); library(survival); library(jsonlite)})
table <- function(name, right) {
  d <- read.csv(file.path("data", paste0(name, ".csv")), stringsAsFactors = TRUE)
  d$leaf <- factor(as.integer(eval(substitute(right), d)))
  d
}
fixed <- function(m, b = coef(m)) list(
  estimates = as.list(b), std_errors = as.list(setNames(sqrt(diag(as.matrix(vcov(m))))[seq_along(b)], names(b))),
  log_likelihood = as.numeric(logLik(m))
)
mixed <- function(m) {
  components <- as.data.frame(VarCorr(m))
  effects <- as.data.frame(ranef(m, condVar = TRUE))
  c(fixed(m, fixef(m)), list(
    variances = I(components$vcov[is.na(components$var2)]),
    correlations = I(components$sdcor[!is.na(components$var2)]),
    effects = effects$condval, effect_errors = effects$condsd, fitted = head(unname(fitted(m)), 20)
  ))
}
exact <- lmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10))
laplace <- glmerControl(optimizer = "bobyqa", optCtrl = list(rhoend = 1e-10), tolPwrss = 1e-13)

chicks <- table("chick_weight", diet %in% c("C", "D"))
pixel <- table("pixel", side == "R")
ratings <- table("teaching_ratings", gender == "male")
epilepsy <- table("epilepsy", baseline > 30)
bacteria <- table("bacteria", compliance == "lo")
cancer <- table("gbsg2", progrec > 21)
write_json(list(
  slopes = mixed(lmer(weight ~ 0 + leaf / day + (1 + day | chick), chicks, control = exact)),
  uncorrelated = mixed(lmer(weight ~ 0 + leaf / day + (1 + day || chick), chicks, control = exact)),
  nested = mixed(lmer(pixel ~ 0 + leaf / day + I(day^2) + (day | dog) + (1 | dog:side), pixel, control = exact)),
  weighted = mixed(lmer(eval ~ 0 + leaf / beauty + division + (1 | prof), ratings, weights = students, control = exact)),
  poisson = mixed(glmer(seizures ~ 0 + leaf / treatment + age + (1 | subject), epilepsy, poisson, laplace, offset = log(baseline))),
  poisson_slopes = mixed(glmer(seizures ~ 0 + leaf / period + (1 + period | subject), epilepsy, poisson, laplace)),
  logistic = mixed(glmer(infected ~ 0 + leaf / drug + week + (1 | child), bacteria, binomial, laplace)),
  lm = fixed(lm(eval ~ 0 + leaf / beauty + division + age, ratings)),
  glm = fixed(glm(cens ~ 0 + leaf / horTh + tgrade + age, binomial, cancer, control = list(epsilon = 1e-14))),
  cox = fixed(coxph(Surv(time, cens) ~ strata(leaf) + leaf:I(1 * (horTh == "yes")) + tgrade + age, cancer)),
  weibull = fixed(survreg(Surv(time, cens) ~ 0 + leaf / horTh + tgrade + age, cancer))
), "tests/reference/mixed/given_leaves.json", digits = I(8), auto_unbox = TRUE)
