"""The bone that an atlas's CT shows and that its labels omit."""

import numpy as np
from scipy import ndimage

from boneatlas.common.anatomy import BONE_THRESHOLD_HU, DENSE_BONE_THRESHOLD_HU, MAX_UNLABELLED_BONE_FRACTION
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume


def include_unlabelled_bone(labels: LabelMap, ct: Volume | None, valid_mask: Volume) -> Volume:
    """Return a volume that is nonzero on the bone that registration has to align.

    The pseudo-CT needs all bone, and half of a labelled shaft would slide along the target's. If `labels`
    has nearly all of the dense bone of `ct` inside `valid_mask`, it is returned unchanged.
    """
    if ct is None:
        return labels
    is_labelled = resample(labels, ct.grid).array > 0
    dense_bone = (ct.array > DENSE_BONE_THRESHOLD_HU) & resample(valid_mask, ct.grid).array
    # Blur extends a dense cortex beyond its label.
    near_label = ndimage.binary_dilation(is_labelled, np.ones((3, 3, 3)), mask=dense_bone)
    if (dense_bone & ~near_label).sum() <= MAX_UNLABELLED_BONE_FRACTION * dense_bone.sum():
        return labels
    return Volume(is_labelled | (ct.array > BONE_THRESHOLD_HU), ct.grid)
