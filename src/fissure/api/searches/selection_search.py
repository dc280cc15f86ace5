"""Moved to `panel`."""

from fissure.api.searches.panel import SelectionSearch as SelectionSearch
from fissure.api.searches.panel import selection_search as selection_search
