"""Multi-atlas segmentation of bone in an MR, after Arabi and Zaidi (2016).

The steps, in order:

- `preprocessing` denoises an MR, corrects its bias field and matches its histogram.
- `prepare` computes and caches what registration needs of each atlas.
- `register` registers each atlas to the target, and `orientation` rejects a target with a wrong header.
- `screening` rejects the registrations that failed.
- `segment` fuses the labels of the remaining atlases.
- `diagnostics` reports what the user should check in the result.
"""
