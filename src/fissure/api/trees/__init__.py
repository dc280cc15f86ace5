"""The entry points and results of trees."""
