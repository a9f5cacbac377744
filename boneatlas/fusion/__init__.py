"""Label fusion: the combination of aligned atlases into one label map.

`fuse` is the entry point. It encodes the atlases (`encoding`), and `multilabel` reduces the task to binary
problems (`problem`), which the solver of one of the `methods` solves (`solver`). The methods' equations are
those of Arabi and Zaidi, Medical Physics 43:5848, 2016.
"""
