import numpy as np
import pytest
import statsmodels.api as sm

import fissure as fs
from tests.models import simulate


def test_leaves_match_statsmodels():
    tree, leaves = simulate.two_leaves("multinomial")
    assert tree.nodes[0].fit.names[:2] == ("b:(Intercept)", "b:x1")
    for leaf, rows in leaves:
        peer = sm.MNLogit(rows["y"], sm.add_constant(rows[["x1", "x2"]])).fit(disp=False)
        np.testing.assert_allclose(
            leaf.fit.coefficients, peer.params.to_numpy().T.ravel(), rtol=1e-7
        )
        np.testing.assert_allclose(leaf.fit.covariance, peer.cov_params(), rtol=1e-6)
        assert leaf.objective == pytest.approx(-peer.llf, rel=1e-10)
        np.testing.assert_allclose(tree.predict_proba(rows), peer.predict(), rtol=1e-6)
        assert list(tree.predict(rows)) == [tree.classes[k] for k in peer.predict().argmax(axis=1)]


def test_a_node_that_lacks_the_first_class_is_fitted_and_split_without_it():
    rng = np.random.default_rng(0)
    z = rng.random(1500)
    frame = simulate.table("logistic", rng, np.where(z > 0.75, 2.0, -1.0), 1).assign(z=z)
    frame["y"] = np.where((z < 0.5) & (rng.random(1500) < 0.6), "a", np.array(["b", "c"])[frame.y])
    tree = fs.model_tree("y ~ x1 | z", frame, model="multinomial")
    leaf, rows = tree.leaves[-1], frame[tree.apply(frame) == tree.leaves[-1].id]
    assert rows.z.min() == pytest.approx(0.75, abs=0.02)
    peer = sm.Logit(1.0 * (rows["y"] == "c"), sm.add_constant(rows["x1"])).fit(disp=False)
    np.testing.assert_allclose(leaf.fit.coefficients, [np.nan, np.nan, *peer.params])
    np.testing.assert_allclose(
        tree.predict_proba(rows)[:, [0, 2]].T, [np.zeros(len(rows)), peer.predict()]
    )
    assert "No row has the class 'a'" in leaf.fit.notes[0]
