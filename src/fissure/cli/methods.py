"""`fissure diagnose`, `audit`, `breaks` and `forest`."""

import warnings
from functools import partial
from typing import Annotated, Any, Literal

from cyclopts import Parameter

import fissure
from fissure.cli.calls import Call, Job
from fissure.cli.flags import METHOD, MODEL, File, Flags, Written, flags, flags_of
from fissure.cli.inputs import Model, Precisions, Rows, Strata, Treatment
from fissure.forest.options import ForestOptions
from fissure.runtime.files import atomic_write

ForestFlags: Any = flags_of(ForestOptions, METHOD)


def diagnose(
    file: File,
    formula: str,
    /,
    *,
    model: Model = Model(),
    rows: Rows = Rows(),
    precision_weights: Precisions = None,
    strata: Strata = None,
    alpha: float | None = None,
    max_depth: int | None = None,
    min_child_size: int | None = None,
    rules: Annotated[str | None, Parameter(show=False)] = None,
    corrected: Written[bool] = False,
    job: Job = Job(),
) -> None:
    """Say what is wrong with a regression, how much it matters, and what to do about it.

    Example: fissure diagnose wages.csv "wage ~ education + experience | gender + sector"

    Args:
        formula: "response ~ regressors | variables that may define subgroups".
        alpha: The most that the chance of a false finding may be. By default 0.05.
        max_depth: The most conditions that define a subgroup. By default 4.
        min_child_size: The fewest rows in a subgroup. By default five a coefficient.
        corrected: Also print the coefficients with every remedy, and sandwich standard errors.
    """
    call = Call(job, file, formula)
    from fissure.views.text.next_steps import next_command

    limits = {"alpha": alpha, "max_depth": max_depth, "min_child_size": min_child_size}
    columns = {"precision_weights": precision_weights, "strata": strata}
    diagnosis = call(fissure.diagnose, model, rows, rules=rules, **limits, **columns)
    diagnosis._next_step = partial(next_command, file=file, reading=job.table.words())
    diagnosis._preamble = ""
    job.output.write(diagnosis, {"corrected": diagnosis.corrected} if corrected else {})


@flags(MODEL)
class AuditFlags(Flags):
    """What to audit.

    Attributes:
        predicted: The column of predicted probabilities or expected values.
        compare: A column with the predictions of a second model.
        model: The kind of response. By default, it is inferred.
        target: The class whose probability was predicted.
        exposure: For counts, a column such as years at risk. Predictions are then per unit of it.
        alpha: The most that the chance of any finding may be. By default 0.05.
        max_depth: The most conditions that define a segment. By default 4.
        max_leaves: The most segments.
        min_child_size: The fewest cases in a segment. By default 20, or 2% if that is less.
        min_effect: The least share of the residual variance that a finding must explain.
    """

    predicted: str
    compare: str | None = None
    model: Literal["logistic", "poisson", "linear"] | None = None
    target: str | None = None
    exposure: str | None = None
    alpha: float | None = None
    max_depth: int | None = None
    max_leaves: int | None = None
    min_child_size: float | None = None
    min_effect: float | None = None


def audit(
    file: File,
    formula: str,
    /,
    *,
    options: AuditFlags,
    rows: Rows = Rows(),
    stream: bool = False,
    job: Job = Job(),
) -> None:
    """Find where any model's predictions are wrong, or where a second model does better.

    Example: fissure audit loans.csv "defaulted ~ region + age + income" --predicted score

    Args:
        formula: "response ~ variables that may define segments".
        stream: Read the file in batches. Files above 32 MB are by default, unless --id is given.
    """
    call = Call(job, file, formula)
    from fissure.firm.request import STREAMED_BYTES

    call.may_stream(stream, STREAMED_BYTES)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The predictions look too good")  # the result says so
        result = call(fissure.audit, options, rows)
    job.output.write(result)


@flags(MODEL)
class BreaksFlags(Flags):
    """Where to look for breaks.

    Attributes:
        along: The column of dates or numbers that orders the rows.
        alpha: The chance of finding a break where there is none. By default 0.05.
        tests: A test to use. Repeat it for more. By default all three share alpha.
        min_segment_size: The fewest cases between two breaks.
        min_segment_share: The same as a share of all cases. By default 0.05.
        max_breaks: Place no more than this many.
    """

    along: str
    alpha: float | None = None
    tests: list[Literal["sup_lm", "cramer_von_mises", "mosum"]] | None = None
    min_segment_size: int | None = None
    min_segment_share: float | None = None
    max_breaks: int | None = None


def breaks(
    file: File,
    formula: str,
    /,
    *,
    options: BreaksFlags,
    model: Model = Model(),
    rows: Rows = Rows(),
    save: Written[str | None] = None,
    job: Job = Job(),
) -> None:
    """Find the times at which a model's coefficients change.

    Example: fissure breaks sales.csv "log(units) ~ log(price)" --along week

    Args:
        formula: "response ~ regressors", or "response ~ 1" for a level.
        save: Also save the result in this JSON file, for monitor and show.
    """
    call = Call(job, file, formula, save)
    call.rows = job.table.read(file, f"{formula} + `{options.along}`")  # which may be the --id
    found = call(fissure.find_breaks, options, model, rows)
    if save is not None:
        found.save(save)
    job.output.write(found)


def forest(
    file: File,
    formula: str,
    /,
    *,
    model: Model = Model(),
    effect: Treatment = Treatment(),
    rows: Rows = Rows(),
    strata: Strata = None,
    by: Written[list[str] | None] = None,
    scale: Written[Literal["link", "difference", "survival", "restricted_mean"]] = "link",
    at: Written[float | None] = None,
    uplift: Written[bool] = False,
    summary_tree: Written[bool] = False,
    effects: Written[str | None] = None,
    save: Written[str | None] = None,
    baseline: Written[bool] = False,
    job: Job = Job(),
    options: ForestFlags = ForestFlags(),
) -> None:
    """Estimate each row's own coefficients or treatment effect (a model-based forest).

    Example: fissure forest trial.csv "cured ~ drug | ." --treatment drug --model logistic

    Args:
        formula: "response ~ regressors | variables that the coefficients may vary with".
        by: Also print the average effect in each level of this column. Repeat it for more.
        scale: Of the effects that --by, --effects, --uplift and --summary-tree give.
        at: The time, for the scales survival and restricted_mean.
        uplift: Also print the area under the uplift curve.
        summary_tree: Also print a small tree of the effects.
        effects: Write each row's effect, or with no treatment its coefficients, to this CSV file.
        save: Also save the forest in this JSON file, for predict and show.
        baseline: Save a Cox forest with its baseline hazard, which gives away event times.
    """
    call = Call(job, file, formula, save, effects)
    import pandas as pd

    found = call(fissure.model_forest, model, effect, rows, options, strata=strata)
    chosen: dict[str, Any] = {"scale": scale, "at": at}
    extras: dict[str, Any] = {}
    if scale != "link":
        extras[f"average_{scale}"] = found.average_effect(**chosen)
    for name in by or ():
        extras[f"effect_by_{name}"] = found.average_effect(name, **chosen)
    if uplift:
        extras["uplift_area"] = pd.DataFrame([found.uplift(**chosen).attrs["area"]])
    if summary_tree:
        extras["summary_tree"] = found.summary_tree(**chosen)
    if effects is not None:
        table = found.coefficients() if effect.treatment is None else found.effects(**chosen)
        with atomic_write(effects) as stream:
            table.rename_axis(table.index.name or "row").to_csv(stream)
    if save is not None:
        found.save(save, baseline=baseline)
    job.output.write(found, extras)
