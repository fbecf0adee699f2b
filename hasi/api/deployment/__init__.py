"""Makes a model ready to run: its profile, its backend and the cost of its passes."""
