"""Leave-one-out cross-validation of a library of atlases, which can resume."""
