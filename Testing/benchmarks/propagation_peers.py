"""elastix with Mattes mutual information, as a user would run it on a CT and an MR."""

import numpy as np
import SimpleITK as sitk

from boneatlas.core.boxes import find_bounding_box
from boneatlas.core.distance import compute_distance_map
from boneatlas.core.itk import convert_to_itk
from boneatlas.core.resampling import resample
from boneatlas.core.volume import Volume
from boneatlas.registration.elastix import parse_transform

MASK_RADIUS_MM = 15
INITIAL_OFFSET_MM = 10
WINDOW_HU = (-300, 1200)
PARAMETER_OVERRIDES = {
    "NumberOfResolutions": ["3"],
    "RequiredRatioOfValidSamples": ["0.05"],
    "AutomaticTransformInitialization": ["false"],
    "FinalBSplineInterpolationOrder": ["1"],
}
BSPLINE_OVERRIDES = {
    "Transform": ["RecursiveBSplineTransform"],
    "FinalGridSpacingInPhysicalUnits": ["20"],
    "GridSpacingSchedule": ["4", "2", "1"],
}
PEERS = {
    "elastix rigid": (["rigid"], False),
    "elastix rigid, bone mask": (["rigid"], True),
    "elastix B-spline": (["rigid", "bspline"], False),
    "elastix B-spline, bone mask": (["rigid", "bspline"], True),
}
SETTINGS = (
    "elastix: SimpleITK's default maps (Mattes, 256 iterations per level, all threads) with "
    f"{PARAMETER_OVERRIDES} and {BSPLINE_OVERRIDES}. The CT is the fixed image, windowed to {WINDOW_HU} HU "
    "and cropped to the MR's field of view. The initial transform is the true translation plus an offset of "
    f"{INITIAL_OFFSET_MM} mm. The mask extends {MASK_RADIUS_MM} mm from the labels."
)


def register_pair(pair, initial_transform, stages, use_mask):
    """Return the transform from CT to MR points, or None if elastix fails."""
    mr = Volume(pair.mr.array.astype(np.float32), pair.mr.grid.moved(np.linalg.inv(initial_transform)))
    coarse_grid = pair.ct.grid.with_spacing(3.0)
    in_mr_fov = resample(mr.with_array(np.ones(mr.grid.shape, bool)), pair.ct.grid).array
    ct = pair.ct.cropped(find_bounding_box(in_mr_fov))
    elastix = sitk.ElastixImageFilter()
    elastix.SetFixedImage(convert_to_itk(ct.with_array(ct.array.clip(*WINDOW_HU).astype(np.float32))))
    elastix.SetMovingImage(convert_to_itk(mr))
    if use_mask:
        near_bone = (
            compute_distance_map(resample(pair.labels, coarse_grid).array > 0, coarse_grid.spacing)
            <= MASK_RADIUS_MM
        )
        elastix.SetFixedMask(convert_to_itk(resample(Volume(near_bone, coarse_grid), ct.grid)))
    overrides = {"rigid": PARAMETER_OVERRIDES, "bspline": PARAMETER_OVERRIDES | BSPLINE_OVERRIDES}
    if use_mask:
        overrides = {
            stage: parameters | {"ImageSampler": ["RandomSparseMask"]}
            for stage, parameters in overrides.items()
        }
    elastix.SetParameterMaps(
        [dict(sitk.GetDefaultParameterMap(stage)) | overrides[stage] for stage in stages]
    )
    elastix.LogToConsoleOff()
    elastix.RemoveOutputDirectory()
    try:
        elastix.Execute()
    except RuntimeError:
        return None
    return parse_transform(elastix.GetTransformParameterMaps(), initial_transform)
