"""What a node's rows say about each predictor: its tests in every form, under the design."""
