"""Moved to `panel`."""

from fissure.api.searches.panel import AddedVariableSearch as AddedVariableSearch
from fissure.api.searches.panel import added_variable_search as added_variable_search
