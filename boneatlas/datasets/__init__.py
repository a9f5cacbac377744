"""Case directories, atlases and their libraries, the layouts of public data sets, and the on-disk cache."""
