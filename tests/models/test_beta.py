import numpy as np
import pytest
import statsmodels.api as sm
from scipy import stats
from statsmodels.othermod.betareg import BetaModel

import fissure as fs
from tests.models import simulate


def test_leaves_match_statsmodels():
    tree, leaves = simulate.two_leaves("beta", "x1 + x2 | x1")
    assert tree.nodes[0].fit.names[3:] == ("(phi)_(Intercept)", "(phi)_x1")
    for leaf, rows in leaves:
        X = sm.add_constant(rows[["x1", "x2"]].to_numpy())
        model = BetaModel(rows["y"].to_numpy(), X, exog_precision=X[:, :2])
        peer = model.fit(model.fit(disp=False).params, method="newton", disp=False)
        np.testing.assert_allclose(leaf.fit.coefficients, peer.params, atol=1e-7)
        expected_information = -model.hessian(peer.params, observed=False)
        np.testing.assert_allclose(
            leaf.fit.covariance, np.linalg.inv(expected_information), rtol=1e-5
        )
        assert leaf.objective == pytest.approx(-peer.llf, rel=1e-10)
        means, precisions = peer.predict(), np.exp(X[:, :2] @ peer.params[3:])
        law = stats.beta(means * precisions, (1 - means) * precisions)
        for kind, values in {"mean": means, "precision": precisions, "variance": law.var()}.items():
            np.testing.assert_allclose(tree.predict(rows, kind=kind), values, rtol=1e-6)
        np.testing.assert_allclose(
            tree.predict(rows, kind="quantile", at=[0.9])[:, 0], law.ppf(0.9), rtol=1e-6
        )


def test_a_constant_response_is_refused():
    with pytest.raises(fs.FissureError, match="precision of the beta regression is infinite"):
        fs.model_tree("y ~ z", {"y": [0.3] * 50, "z": range(50)}, model="beta")
