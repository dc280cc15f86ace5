"""Files, formulas, column types and their encoding as arrays."""
