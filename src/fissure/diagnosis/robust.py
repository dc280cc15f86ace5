"""The former home of robust trees."""

from fissure.assess.robust import RobustGrower, robust_tree

__all__ = ["RobustGrower", "robust_tree"]
