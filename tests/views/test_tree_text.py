import numpy as np

import fissure as fs


def test_a_long_list_of_levels_is_cut_in_print_and_whole_in_the_rules():
    codes = np.arange(2000) % 100
    data = {"g": [f"g{code:02}" for code in codes], "y": codes // 50 + np.arange(2000) % 7 / 100}
    tree = fs.firm_tree("y ~ g", data, max_depth=1, max_children=2)
    assert "g29, and 20 more}" in str(tree)
    assert "g49" in tree.rules()["rule"][0]
