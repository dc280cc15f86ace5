"""How each database spells names, literals and the few conversions that a tree needs."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from decimal import Decimal

from sqlglot import exp

from fissure.data.types import Label
from fissure.errors import DataError


@dataclass(frozen=True, kw_only=True)
class Dialect:
    """One database's SQL. Each template has `{0}` for a column or literal."""

    sqlglot_name: str
    number: str  # a column that can be compared with numbers, with NaN as NULL
    operand: str  # a column of numbers or booleans as a float, with NaN as NULL
    double: str  # as an eight-byte float, for arithmetic
    text: str  # as text that compares byte for byte, whatever the column's collation
    instant: str  # a date or time as something ordered, in UTC unless it has a zone
    seconds: str  # since 1970
    moment: str = "{0}"  # a text literal as a time
    zoned: str = "CAST({0} AS TIMESTAMPTZ)"  # a time or text with a zone, as an instant
    label: str = "{0}"  # a literal to compare with `text`
    truth: str = "{0}"  # a column that can be compared with the literals of True and False
    has_booleans: bool = True
    has_infinity: bool = True
    empty_is_missing: bool = False  # its CSV reader stores an empty field as ''
    infers_booleans: bool = False  # its CSV reader turns yes and no into true and false
    needs_exponent: bool = False  # or else 0.1 is a DECIMAL, which may convert inexactly
    exp_overflows: bool = True  # with an error, not to infinity
    functions: Mapping[str, str] = field(default_factory=dict)  # where they are not the usual

    def column(self, name: str) -> str:
        """Quote a column's name."""
        _refuse_nul(name)
        if self.sqlglot_name == "sqlite":
            # In double quotes, SQLite takes the name of an absent column for text.
            return "`" + name.replace("`", "``") + "`"
        return exp.Identifier(this=name, quoted=True).sql(self.sqlglot_name, copy=False)

    def call(self, name: str, x: str) -> str:
        """Write a function of one number, given its name in NumPy."""
        usual = "LN({0})" if name == "log" else name.upper() + "({0})"
        return self.functions.get(name, usual).format(x)

    def literal(self, value: Label) -> str:
        """Write a label."""
        if isinstance(value, bool):
            return str(value).upper() if self.has_booleans else str(int(value))
        if isinstance(value, int):
            return str(value)
        if isinstance(value, float):
            return self.real(value)
        _refuse_nul(value)
        if self.sqlglot_name == "tsql":
            return "N'" + value.replace("'", "''").replace("\\\n", "\\\\\n\n") + "'"
        return exp.Literal.string(value).sql(self.sqlglot_name, copy=False)

    def constant(self, value: float) -> str:
        """Write a number as an eight-byte float."""
        return self.double.format(self.real(value))

    def real(self, value: float) -> str:
        """Write a float so that the database reads back the same one."""
        value, is_sqlite = float(value), self.sqlglot_name == "sqlite"
        if math.isnan(value) or (math.isinf(value) and not self.has_infinity):
            return "NULL"
        if math.isinf(value):
            sign = "-" * (value < 0)
            return f"{sign}9e999" if is_sqlite else self.double.format(f"'{sign}Infinity'")
        text = repr(value)
        if is_sqlite:
            # SQLite rounds twice, which can tip a decimal that lies near the middle of two floats.
            near_middle = abs(Decimal(text) - Decimal(value)) > Decimal(0.45 * math.ulp(value))
            return f"{value:.17e}" if near_middle else text
        return text + "e0" if self.needs_exponent and "e" not in text else text


def _refuse_nul(text: str) -> None:
    if "\0" in text:
        raise DataError(f"SQL cannot hold the NUL character in {text!r}. Remove it and refit.")


# SQLite's `.import` stores text. A comparison with a cast tells whether that is all one number.
_SQLITE_NUMBER = "CASE WHEN CAST({0} AS NUMERIC) = {0} THEN CAST({0} AS NUMERIC)"
_SQLITE_TRUTH = (
    _SQLITE_NUMBER + " WHEN LOWER({0}) IN ('true', 't') THEN 1"
    " WHEN LOWER({0}) IN ('false', 'f') THEN 0"
)

DIALECTS: Mapping[str, Dialect] = {
    "duckdb": Dialect(
        sqlglot_name="duckdb",
        infers_booleans=True,
        number="NULLIF({0}, CAST('NaN' AS DOUBLE))",
        operand="NULLIF(CAST({0} AS DOUBLE), CAST('NaN' AS DOUBLE))",
        double="CAST({0} AS DOUBLE)",
        text='CAST({0} AS VARCHAR) COLLATE "binary"',
        instant="EPOCH_US({0})",
        moment="TIMESTAMP {0}",
        seconds="(EPOCH_US({0}) / 1e6)",
        needs_exponent=True,
        exp_overflows=False,
    ),
    "sqlite": Dialect(
        sqlglot_name="sqlite",
        number=_SQLITE_NUMBER + " END",
        operand=f"CAST({_SQLITE_TRUTH} END AS REAL)",
        truth=_SQLITE_TRUTH + " ELSE NULLIF({0}, '') END",
        zoned="JULIANDAY({0})",
        empty_is_missing=True,
        double="CAST({0} AS REAL)",
        text="CAST({0} AS TEXT) COLLATE BINARY",
        instant="JULIANDAY({0})",
        seconds="(ROUND((JULIANDAY({0}) - 2440587.5) * 86400000) / 1000)",
        has_booleans=False,
        exp_overflows=False,
    ),
    "postgresql": Dialect(
        sqlglot_name="postgres",
        number="NULLIF({0}, CAST('NaN' AS NUMERIC))",
        # No cast to a float takes both booleans and numbers, but a cast to text does.
        operand="CAST(CASE CAST({0} AS TEXT) WHEN 'true' THEN '1' WHEN 'false' THEN '0' "
        "WHEN 'NaN' THEN NULL ELSE CAST({0} AS TEXT) END AS DOUBLE PRECISION)",
        double="CAST({0} AS DOUBLE PRECISION)",
        text='CAST({0} AS TEXT) COLLATE "C"',
        instant="EXTRACT(EPOCH FROM {0})",
        moment="TIMESTAMP {0}",
        seconds="CAST(EXTRACT(EPOCH FROM {0}) AS DOUBLE PRECISION)",
    ),
    "bigquery": Dialect(
        sqlglot_name="bigquery",
        number="IF(IS_NAN({0}), NULL, {0})",
        operand="CASE CAST({0} AS STRING) WHEN 'true' THEN 1 WHEN 'false' THEN 0 "
        "WHEN 'nan' THEN NULL ELSE CAST(CAST({0} AS STRING) AS FLOAT64) END",
        zoned="CAST({0} AS TIMESTAMP)",
        double="CAST({0} AS FLOAT64)",
        text="COLLATE(CAST({0} AS STRING), '')",
        instant="CAST({0} AS TIMESTAMP)",
        seconds="(UNIX_MICROS(CAST({0} AS TIMESTAMP)) / 1e6)",
    ),
    "tsql": Dialect(
        sqlglot_name="tsql",
        number="{0}",
        double="CAST({0} AS FLOAT)",
        operand="CAST({0} AS FLOAT)",
        # A comparison ignores trailing spaces, so both sides get a last character.
        text="(CAST({0} AS NVARCHAR(MAX)) + N'.') COLLATE Latin1_General_100_BIN2",
        label="{0} + N'.'",
        zoned="CAST({0} AS DATETIMEOFFSET)",
        has_infinity=False,
        instant="CAST({0} AS DATETIMEOFFSET)",
        seconds="(DATEDIFF_BIG(MICROSECOND, '19700101', CAST({0} AS DATETIMEOFFSET)) / 1e6)",
        has_booleans=False,
        needs_exponent=True,
        functions={
            "ceil": "CEILING({0})",
            "log": "LOG({0})",
            "tanh": "(SIGN({0}) * CASE WHEN ABS({0}) > 20 THEN 1 "
            "ELSE 1 - 2 / (EXP(2 * ABS({0})) + 1) END)",
        },
    ),
}
