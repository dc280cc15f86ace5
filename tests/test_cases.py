"""No reference case is left out without a skip that says why."""

import pytest

from tests import cases


@pytest.mark.parametrize("method", ["firm", "mob", "forward"])
def test_the_list_of_extra_cases_is_complete(method):
    if not cases.EXTRA:
        pytest.skip("set FISSURE_EXTRA_CASES to compare the list with its cases")
    found = cases.names_in(cases.EXTRA[0] / "reference", method)
    extra = found - cases.names_in(cases.ROOT / "tests" / "reference", method)
    kinds = {name: cases.case(method, name).get("kind") for name in extra}
    assert kinds == cases.EXTRA_KINDS[method]


def test_an_absent_case_is_listed_and_skips_with_its_name(monkeypatch):
    monkeypatch.setattr(cases, "_REFERENCE", [cases.ROOT / "tests" / "reference"])
    monkeypatch.setattr(cases, "EXTRA", [])
    assert "hawkins" in cases.case_names("forward", lambda found: found["kind"] == "regression")
    with pytest.raises(pytest.skip.Exception, match="hawkins.*FISSURE_EXTRA_CASES"):
        cases.case("forward", "hawkins")


def test_every_kind_of_forward_case_has_tests():
    """The tests pick their cases by kind, so a case of a new kind would otherwise never run."""
    tested = {"regression", "added_t", "fan", "multivariate", "random_starts", "glm", "nonlinear"}
    tested |= {"envelope", "bivariate_boxplot"}
    assert not cases.case_names("forward", lambda found: found["kind"] not in tested)
