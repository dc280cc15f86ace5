"""The tests of parameter instability in a node, and their confirmation."""
