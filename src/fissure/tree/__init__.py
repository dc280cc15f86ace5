"""The tree record that both tree engines produce, with routing and pruning."""
