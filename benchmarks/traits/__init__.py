"""The cells of the traits study, a module for each area."""
