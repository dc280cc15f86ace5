"""Text, tables, rules, SQL, plots and the report. Views read records and fit nothing."""
