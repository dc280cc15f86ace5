"""Whether `diagnose` agrees with the accepted analyses of some regressions from R's packages.

Run `python -m benchmarks.study_diagnose [development | held-out]`. It needs R, with the packages
named below. The analyses are model-labelled, from the books' conclusions as recalled, and were
written before `diagnose` ran on any of these tables.

A diagnosis agrees if it has everything in `must` and nothing outside `must` and `may`. A word is a
kind of finding, a row from 0 that must be named, or text that the corrected formula must hold; "|"
separates alternatives. Influential rows and findings called tiny are always allowed.
"""

# ruff: noqa: E501

import io
import subprocess
import sys

import pandas as pd

import fissure as fs

# table, formula, model, must, may
DEVELOPMENT = [
    ("datasets::trees", "Volume ~ Girth + Height", "linear", "transformation", ""),
    ("datasets::women", "weight ~ height", "linear", "nonlinearity|transformation", "dependence"),
    ("datasets::stackloss", "`stack.loss` ~ .", "linear", "20|transformation", "outliers"),
    ("datasets::swiss", "Fertility ~ .", "linear", "", ""),
    ("datasets::PlantGrowth", "weight ~ group", "linear", "", ""),
    ("datasets::InsectSprays", "count ~ spray", "linear", "spread|transformation", ""),
    ("datasets::warpbreaks", "breaks ~ wool * tension", "poisson", "spread", ""),
    ("datasets::mtcars", "mpg ~ hp + wt", "linear", "interaction|nonlinearity|transformation", ""),
    ("datasets::ToothGrowth", "len ~ dose + supp", "linear", "nonlinearity", "interaction"),
    ("datasets::ChickWeight", "weight ~ Time | Chick", "linear", "dependence spread|transformation", "nonlinearity outliers"),
    ("MASS::mammals", "brain ~ body", "linear", "log(brain) log(body)", "transformation spread"),
    ("MASS::whiteside", "Gas ~ Temp + Insul", "linear", "interaction", ""),
    ("MASS::mcycle", "accel ~ times", "linear", "nonlinearity spread", ""),
    ("MASS::phones", "calls ~ year", "linear", "outliers 14 18", "nonlinearity transformation"),
    ("MASS::forbes", "log(pres) ~ bp", "linear", "11", "outliers"),
    ("MASS::quine", "Days ~ Eth + Sex + Age + Lrn", "poisson", "spread", "interaction zeros"),
    ("MASS::birthwt", "low ~ lwt + smoke + ht + ui", "logistic", "", ""),
    ("boot::poisons", "time ~ poison + treat", "linear", "transformation", ""),
    ("carData::Davis", "repwt ~ weight", "linear", "outliers 11", "spread"),
    ("carData::Duncan", "prestige ~ income + education", "linear", "5", "outliers"),
    ("carData::Prestige", "prestige ~ income + education", "linear", "nonlinearity", ""),
    ("robustbase::starsCYG", "`log.light` ~ `log.Te`", "linear", "outliers 10 19 29 33", ""),
    ("robustbase::hbk", "Y ~ .", "linear", "outliers 0 9", ""),
    ("pscl::bioChemists", "art ~ .", "poisson", "spread", "zeros nonlinearity outliers"),
    ("survival::veteran", "Surv(time, status) ~ trt + karno + age", "cox", "hazards", ""),
    ("MASS::Animals", "log(brain) ~ log(body)", "linear", "5 15 25", "outliers"),
    ("MASS::cats", "Hwt ~ Bwt", "linear", "", "outliers spread"),
    ("MASS::GAGurine", "GAG ~ Age", "linear", "nonlinearity|transformation", "outliers spread"),
    ("datasets::LifeCycleSavings", "sr ~ .", "linear", "48", ""),
    ("datasets::airquality", "Ozone ~ Temp + Wind", "linear", "transformation|nonlinearity", "outliers interaction spread"),
    ("carData::UN", "infantMortality ~ ppgdp", "linear", "log(infantMortality) log(ppgdp)", "transformation outliers spread"),
    ("carData::Ornstein", "interlocks ~ log(assets) + nation", "poisson", "spread", "zeros"),
    ("AER::RecreationDemand", "trips ~ quality + ski + income + costS", "poisson", "spread", "zeros nonlinearity outliers interaction transformation"),
    ("nlme::Orthodont", "distance ~ age | Subject", "linear", "dependence", "outliers"),
    ("survival::ovarian", "Surv(futime, fustat) ~ age + rx", "cox", "", ""),
]  # fmt: skip
HELD_OUT = [
    ("datasets::pressure", "pressure ~ temperature", "linear", "transformation|nonlinearity", "spread"),
    ("datasets::faithful", "eruptions ~ waiting", "linear", "nonlinearity", "spread"),
    ("datasets::attitude", "rating ~ .", "linear", "", ""),
    ("datasets::esoph", "cbind(ncases, ncontrols) ~ agegp + alcgp + tobgp", "logistic", "", ""),
    ("datasets::Puromycin", "rate ~ conc + state", "linear", "nonlinearity", "interaction"),
    ("MASS::Boston", "medv ~ lstat", "linear", "nonlinearity|transformation", "outliers spread"),
    ("MASS::epil", "y ~ lbase + trt + lage | subject", "poisson", "spread dependence", "outliers interaction zeros nonlinearity"),
    ("lme4::sleepstudy", "Reaction ~ Days | Subject", "linear", "dependence", "spread outliers"),
    ("carData::Salaries", "salary ~ `yrs.since.phd`", "linear", "nonlinearity spread|transformation", ""),
    ("robustbase::wood", "y ~ .", "linear", "outliers 3 5 7 18", ""),
]  # fmt: skip
KINDS = {"transformation", "nonlinearity", "interaction", "subgroups", "outliers", "influence"}
KINDS |= {"spread", "zeros", "dependence", "hazards"}


def table(name):
    """Return one of R's tables."""
    package, item = name.split("::")
    script = f'data({item}, package="{package}")' if package != "survival" else "library(survival)"
    script += f"; write.csv(as.data.frame({item}), row.names=FALSE)"
    done = subprocess.run(["Rscript", "-e", script], capture_output=True, text=True, check=True)
    return pd.read_csv(io.StringIO(done.stdout))


def agrees(diagnosis, must, may):
    """Whether a diagnosis is the accepted one."""
    kinds = {finding.kind for finding in diagnosis.findings if not finding.is_tiny}
    rows = {*diagnosis.outliers.tolist(), *diagnosis.influential.tolist()}

    def holds(word):
        if word in KINDS:
            return word in kinds
        return int(word) in rows if word.isdigit() else word in diagnosis.formula

    allowed = {"influence", *f"{must} {may}".replace("|", " ").split()}
    return kinds <= allowed and all(any(map(holds, w.split("|"))) for w in must.split())


def main(cases, read=table):
    """Print each verdict, and the count."""
    n_agreed = 0
    for name, formula, model, must, may in cases:
        diagnosis = fs.diagnose(formula, read(name), model=model, n_threads=1)
        n_agreed += (verdict := agrees(diagnosis, must, may))
        print("agrees " if verdict else "DIFFERS", name, *diagnosis.findings, sep="  ")
    print(f"{n_agreed} of {len(cases)}")


if __name__ == "__main__":
    main(HELD_OUT if sys.argv[1:] == ["held-out"] else DEVELOPMENT)
