"""The outliers of twenty real tables, beside those of robustbase at the same simultaneous level.

Run `python -m benchmarks.study_forward`. It needs R, with robustbase and the tables' packages.
"""

import re
import tempfile
from pathlib import Path

import pandas as pd

import fissure as fs
from benchmarks.harness import markdown_table, run_peer

# A table's regression. Its multivariate search is of the same columns, as they come.
TABLES = {
    "AER::CPS1985": "log(wage) ~ education + experience",
    "AER::CPS1988": "log(wage) ~ education + experience",
    "AER::CollegeDistance": "score ~ unemp + wage + distance",
    "AER::CreditCard": "income ~ age + months + active",
    "AER::Guns": "log(violent) ~ log(prisoners) + income + male",
    "AER::HMDA": "pirat ~ hirat + lvrat",
    "AER::Municipalities": "expenditures ~ revenues + grants",
    "AER::PSID7682": "log(wage) ~ experience + education + weeks",
    "carData::SLID": "wages ~ education + age",
    "ggplot2::diamonds": "log(price) ~ log(carat)",
    "ggplot2::txhousing": "log(volume) ~ log(sales) + year",
    "MASS::Boston": "medv ~ lstat + rm + dis",
    "MASS::nlschools": "lang ~ IQ + SES",
    "mlbench::PimaIndiansDiabetes": "glucose ~ mass + pressure + age",
    "modeldata::biomass": "HHV ~ carbon + hydrogen + oxygen",
    "modeldata::concrete": "compressive_strength ~ cement + water + log(age)",
    "modeldata::credit_data": "Amount ~ Price + Income + Age",
    "modeldata::Sacramento": "price ~ sqft + latitude + longitude",
    "robustbase::NOxEmissions": "LNOx ~ LNOxEm + sqrtWS",
    "survival::flchain": "kappa ~ creatinine + age",
}


def row_of(name: str, formula: str, file: Path) -> list[object]:
    """Return a table's counts: by default, with the adaptation off, and by the peer."""
    run_peer("robustbase.R", "table", *name.split("::"), file)
    table = pd.read_csv(file)
    table = table[[word for word in re.findall(r"\w+", formula) if word in table]].dropna()
    table.to_csv(file, index=False)
    counts = [
        len(fs.forward_search(formula, table).outliers),
        len(fs.forward_search(formula, table, spread="constant").outliers),
        run_peer("robustbase.R", "judge", file, formula)["n_outliers"],
        len(fs.forward_search("~ .", table).outliers),
        len(fs.forward_search("~ .", table, transform=False).outliers),
        run_peer("robustbase.R", "judge", file)["n_outliers"],
    ]
    cells = ("singular" if count is None else f"{count:,}" for count in (len(table), *counts))
    return [f"`{name}`", f"`{formula}`", *cells]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        rows = [row_of(*each, Path(folder) / "table.csv") for each in TABLES.items()]
    ours = ["regression", "constant spread", "`lmrob`", "columns", "no powers", "`covMcd`"]
    print(markdown_table(["table", "formula", "rows", *ours], rows))
