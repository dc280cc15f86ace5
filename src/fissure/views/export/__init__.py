"""A tree for other programs: rules, SQL and PMML."""
