"""Regression models: linear, generalized linear, multinomial, beta and nonlinear."""
