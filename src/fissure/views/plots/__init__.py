"""Every picture, drawn once in matplotlib for the screen, the notebook, files and the report."""
