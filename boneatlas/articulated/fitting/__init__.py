"""Adaptation of an articulated atlas to an image (Steger, Jung and Wesarg, Sections 2.2 and 3).

Equation numbers in this package refer to that paper. The entry point is `segmentation.segment_bones`.

| Step | Module |
|---|---|
| External energy (Eq. 3) | `metric`, `ncc_metric` |
| Minimization of the total energy (Eq. 2) and dynamic adaptation (Eq. 5) | `optimizer` |
| Initial poses, and the choice among their fits | `search`, `multi_start`, `adaptation` |
| Whether the region is in the image at all | `presence` |
| Extraction of the segmentation | `shape_deformation`, `shape_prior`, `extraction` |
| State and confidence of each bone | `assessment` |

The internal energy (Eq. 4) is `Articulation.compute_energy` in `boneatlas.articulated.model.joints`.
"""
