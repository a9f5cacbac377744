"""Training an articulated atlas from labelled cases (Steger, Jung and Wesarg, section 2.1).

`train.train_atlas` runs the steps in this order:

- `bone_instance`: a coarse mask of each bone in each case.
- `label_checks`: detection of labels that are probably wrong.
- `groupwise_alignment`: each bone's normalized coordinate system, and its pose in each case.
- `articulation`: the joint tree, the mean posture, and the PCA of the log poses.
- `probability_maps`: each bone's probability map and mean appearance.
"""
