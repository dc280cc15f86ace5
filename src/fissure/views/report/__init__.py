"""The HTML report, and the form of a result in a notebook."""
