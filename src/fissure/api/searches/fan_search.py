"""Moved to `panel`."""

from fissure.api.searches.panel import FanSearch as FanSearch
from fissure.api.searches.panel import fan_search as fan_search
