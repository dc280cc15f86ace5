"""Outside programs that some tests need."""

import os

import pytest


def require(found, what):
    """Return `found`, such as a program's path. Without it, skip the test, or fail it in CI."""
    if found:
        return found
    if os.environ.get("CI"):
        pytest.fail(f"{what} must be installed in CI")
    return pytest.skip(f"{what} is not installed")
