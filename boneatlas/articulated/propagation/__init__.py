"""Propagation of a patient's bones from CT to MR (Steger, Jung and Wesarg, Section 4).

| Step | Module |
|---|---|
| The personalized articulated atlas | `personalization` |
| The two axes of the joint histogram | `sampling`, `mr_intensity` |
| Mutual information as the external energy | `mutual_information`, `metric_pyramid` |
| Ranges of motion and non-penetration, which the paper does not have | `constraints` |
| Initial poses, and dynamic adaptation from each | `search`, `mr_fitting` |
| The test that both scans are of one patient | `shape_mismatch` |
| The whole fit, with the state and confidence of each bone | `localization` |
| The labels in the MR, and the dense deformation (Section 6) | `rasterization`, `deformation` |

The optimizer, the multi-start driver and the assessment are those of `boneatlas.articulated.fitting`.
"""
