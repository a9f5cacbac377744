"""The label fusion methods, one in each module. `boneatlas.common.options.fusion` registers them."""
