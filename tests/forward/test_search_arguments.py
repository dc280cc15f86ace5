"""Each search lists the options that it reads, and no others."""

import dataclasses
import inspect
import typing

import numpy as np
import pytest

import fissure as fs
from fissure.api.searches.arguments import ForwardArguments, SearchArguments
from fissure.forward.options import SearchOptions

OPTIONS = {field.name for field in dataclasses.fields(SearchOptions)}
START = {"start_method", "n_subsets", "refine_start"}
TAKEN = {
    "forward_search": OPTIONS,
    "selection_search": OPTIONS - {"n_simulations", "balanced"},
    "fan_search": OPTIONS - {"n_simulations", "balanced", "monitor_from"},
    "multivariate_fan_search": OPTIONS - {"n_subsets", "refine_start", "balanced"},
    "added_variable_search": START,
    "cluster_search": set(),
}
DATA = dict(zip("xy", np.random.default_rng(0).lognormal(size=(2, 30)), strict=True))


def test_the_list_has_the_types_of_the_options():
    expected = typing.get_type_hints(SearchOptions) | typing.get_type_hints(SearchArguments)
    assert typing.get_type_hints(ForwardArguments) == expected


@pytest.mark.parametrize("name", TAKEN)
def test_a_search_lists_its_options_and_refuses_the_rest(name):
    search = getattr(fs, name)
    listed = set(inspect.signature(search).parameters)
    assert listed >= {"rules", "types", "seed", "n_threads"}
    assert listed & OPTIONS == TAKEN[name]
    for option in OPTIONS - listed:
        with pytest.raises(fs.OptionError, match=f"no option '{option}'"):
            search("y ~ x", DATA, **{option: None})
    with pytest.raises(fs.OptionError, match="takes no weights"):
        search("y ~ x", DATA, weights="x")


def test_none_stands_for_the_default():
    nothing = dict.fromkeys(ForwardArguments.__annotations__)
    assert str(fs.forward_search("y ~ x", DATA, **nothing)) == str(fs.forward_search("y ~ x", DATA))
