"""What the likelihood regressions share: one Newton fit and one screening split search."""
