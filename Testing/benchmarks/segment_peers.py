"""The registration and fusion programs that side_by_side.py compares with. `SETTINGS` describes each.

Usage:
segment PEER TARGET LIBRARY OUT
fuse staple|joint TARGET WARPED OUT
"""

import io
import os
import sys
import tempfile
import time
from functools import partial, reduce
from pathlib import Path

import numpy as np
import SimpleITK as sitk

BONE_THRESHOLD_HU = 140
MASK_MARGIN_MM = 20
MAX_VOXEL_COUNT = 20_000_000

SETTINGS = {
    "greedy": "affine, then deformable; NCC 2x2x2, iterations 100x50x10",
    "greedy-masked": "rigid search (200 starts), affine, then deformable, within 20 mm of the atlas's bone",
    "elastix": "default maps, 3 levels: translation, affine, then affine and 16 mm B-spline in a bone mask",
    "ants": "antspyx SyN with its defaults, bone mask",
    "staple": "SimpleITK's STAPLE, 11 iterations",
    "joint": "antspyx joint label fusion, patch and search radius 2, where the atlases disagree",
    "whole body": "peers register at half the in-plane resolution, and warp the labels at the full one",
}


def read_case(directory):
    """Return the MR, the labels, and the mask in which the labels are valid."""
    mr = sitk.ReadImage(directory / "mr.nii.gz", sitk.sitkFloat32)
    valid_mask = (
        sitk.ReadImage(directory / "mask.nii.gz") > 0 if (directory / "mask.nii.gz").exists() else mr == mr
    )
    if (directory / "labels.nii.gz").exists():
        return mr, sitk.ReadImage(directory / "labels.nii.gz", sitk.sitkUInt8), valid_mask
    return mr, (sitk.ReadImage(directory / "ct.nii.gz") > BONE_THRESHOLD_HU) * valid_mask, valid_mask


def downsample_large_image(image):
    return sitk.BinShrink(image, (2, 2, 1)) if image.GetNumberOfPixels() > MAX_VOXEL_COUNT else image


def create_bone_neighbourhood_mask(labels, mr):
    bone = sitk.Resample(labels > 0, mr, interpolator=sitk.sitkNearestNeighbor)
    return sitk.SignedMaurerDistanceMap(bone, squaredDistance=False, useImageSpacing=True) < MASK_MARGIN_MM


def register_with_greedy(target, mr, labels, use_mask=False):
    """Return a function that warps an atlas image to the target.

    greedy performs best with a mask in the fixed image. With `use_mask`, the atlas is therefore the fixed
    image, and the transform is inverted.
    """
    from picsl_greedy import Greedy3D

    program, output_streams = Greedy3D(), {"out": io.StringIO(), "err": io.StringIO()}
    common_options = f"-threads {os.environ['OMP_NUM_THREADS']} -m NCC 2x2x2 -n 100x50x10"
    if use_mask:
        images = {
            "fixed": mr,
            "moving": target,
            "mask": sitk.Cast(create_bone_neighbourhood_mask(labels, mr), sitk.sitkFloat32),
        }
        common_options += " -i fixed moving -gm mask"
        program.execute(
            f"{common_options} -a -dof 6 -ia-image-centers -search 200 20 40 -o rigid",
            rigid=None,
            **images,
            **output_streams,
        )
        program.execute(f"{common_options} -a -dof 12 -ia rigid -o affine", affine=None, **output_streams)
        program.execute(
            f"{common_options} -it affine -o forward -oinv warp", forward=None, warp=None, **output_streams
        )
        transform_chain = "affine,-1 warp"
    else:
        common_options += " -i fixed moving"
        program.execute(
            f"{common_options} -a -dof 12 -ia-image-centers -o affine",
            fixed=target,
            moving=mr,
            affine=None,
            **output_streams,
        )
        program.execute(f"{common_options} -it affine -o warp", warp=None, **output_streams)
        transform_chain = "warp affine"

    def warp_image(image, grid, nearest):
        command = f"-rf grid -ri {'NN' if nearest else 'LINEAR'} -rm image result -r {transform_chain}"
        program.execute(
            command, grid=grid, image=sitk.Cast(image, sitk.sitkFloat32), result=None, **output_streams
        )
        return sitk.Cast(program["result"], image.GetPixelID())

    return warp_image


def register_with_elastix(target, mr, labels):
    """Return a function that warps an atlas image to the target.

    elastix performs best with a mask in the fixed image, so an initial registration maps the atlas's bone
    to the target.
    """
    initial_maps = run_elastix(target, mr, ("translation", "affine"))
    mask = create_bone_neighbourhood_mask(run_transformix(initial_maps, labels, target, nearest=True), target)
    with tempfile.TemporaryDirectory() as directory:
        start = "NoInitialTransform"
        for number, parameters in enumerate(initial_maps):
            parameters["InitialTransformParameterFileName"], start = [start], f"{directory}/{number}.txt"
            sitk.WriteParameterFile(parameters, start)
        final_maps = run_elastix(target, mr, ("affine", "bspline"), start, mask)
    transform_chain = [*initial_maps, *final_maps[-2:]]
    for parameters in transform_chain:
        parameters["InitialTransformParameterFileName"] = ["NoInitialTransform"]
    return partial(run_transformix, transform_chain)


def run_elastix(target, mr, transform_types, start="", mask=None):
    maps = [sitk.GetDefaultParameterMap(transform_type, 3, 16) for transform_type in transform_types]
    program = sitk.ElastixImageFilter()
    for parameters in maps:
        parameters["RequiredRatioOfValidSamples"], parameters["WriteResultImage"] = ["0.005"], ["false"]
        parameters["AutomaticTransformInitialization"] = ["false" if start else "true"]
        if mask is not None:
            parameters["ImageSampler"] = ["RandomSparseMask"]
    if mask is not None:
        program.SetFixedMask(mask)
        program.SetInitialTransformParameterFileName(start)
    program.SetFixedImage(target)
    program.SetMovingImage(mr)
    program.SetParameterMaps(maps)
    program.LogToConsoleOff()
    program.RemoveOutputDirectory()
    program.Execute()
    return program.GetTransformParameterMaps()


def run_transformix(maps, image, grid, nearest):
    program = sitk.TransformixImageFilter()
    program.SetTransformParameterMaps(maps)
    for key in ("Size", "Spacing", "Origin"):
        program.SetTransformParameter(key, list(map(str, getattr(grid, f"Get{key}")())))
    program.SetTransformParameter("FinalBSplineInterpolationOrder", "0" if nearest else "1")
    program.SetMovingImage(sitk.Cast(image, sitk.sitkFloat32))
    program.LogToConsoleOff()
    return sitk.Cast(program.Execute(), image.GetPixelID())


def convert_to_ants(image):
    import ants

    array, direction = (
        sitk.GetArrayFromImage(image).T.astype(np.float32),
        np.reshape(image.GetDirection(), (3, 3)),
    )
    return ants.from_numpy(array, image.GetOrigin(), image.GetSpacing(), direction)


def convert_from_ants(image, reference):
    result = sitk.GetImageFromArray(image.numpy().T)
    result.CopyInformation(reference)
    return result


def register_with_ants(target, mr, labels):
    import ants

    fixed = convert_to_ants(target)
    fit = ants.registration(
        fixed,
        convert_to_ants(mr),
        "SyN",
        moving_mask=convert_to_ants(create_bone_neighbourhood_mask(labels, mr)),
        mask=fixed * 0 + 1,
    )

    def warp_image(image, grid, nearest):
        warped = ants.apply_transforms(
            convert_to_ants(grid),
            convert_to_ants(image),
            fit["fwdtransforms"],
            "nearestNeighbor" if nearest else "linear",
        )
        return sitk.Cast(convert_from_ants(warped, grid), image.GetPixelID())

    return warp_image


def run_joint_label_fusion(target, images, label_maps):
    import ants

    unanimous = reduce(sitk.And, label_maps)
    fused = ants.joint_label_fusion(
        convert_to_ants(target),
        convert_to_ants(sitk.NaryMaximum(label_maps) - unanimous),
        list(map(convert_to_ants, images)),
        label_list=list(map(convert_to_ants, label_maps)),
        rad=[2] * 3,
        r_search=2,
        max_lab_plus_one=True,
    )
    return (convert_from_ants(fused["segmentation"], target) == 1) | unanimous


REGISTRATIONS = {
    "greedy": register_with_greedy,
    "greedy-masked": lambda *images: register_with_greedy(*images, use_mask=True),
    "elastix": register_with_elastix,
    "ants": register_with_ants,
}


def list_case_directories(library):
    return sorted(directory for directory in Path(library).iterdir() if directory.is_dir())


def segment_with_peer(peer, target, library, output_path):
    """Register the atlases and vote. Also write the warped atlases, and print the seconds that this adds."""
    grid, label_maps, extra_seconds = sitk.ReadImage(target, sitk.sitkFloat32), [], 0
    fixed = downsample_large_image(grid)
    for case in list_case_directories(library):
        mr, labels, valid_mask = read_case(case)
        try:
            warp_image = REGISTRATIONS[peer](fixed, downsample_large_image(mr), labels)
            label_maps.append(warp_image(labels, grid, nearest=True))
        except RuntimeError as error:
            print(case.name, "failed:", error)
            continue
        start, case_directory = time.perf_counter(), Path(output_path, case.name)
        case_directory.mkdir()
        images = {
            "labels": label_maps[-1],
            "mask": warp_image(valid_mask, grid, True),
            "mr": warp_image(mr, grid, False),
        }
        for role, image in images.items():
            sitk.WriteImage(image, case_directory / f"{role}.nii.gz")
        extra_seconds += time.perf_counter() - start
    voted = sitk.LabelVoting(label_maps, 0) if label_maps else sitk.Cast(grid * 0, sitk.sitkUInt8)
    sitk.WriteImage(voted, Path(output_path, "vote.nii.gz"))
    print(extra_seconds)


def fuse_with_peer(method, target, warped, output_path):
    """Fuse the binary bone masks in `warped`, a directory of warped atlases."""
    fixed = sitk.ReadImage(target, sitk.sitkFloat32)
    masks = [sitk.ReadImage(case / "labels.nii.gz") > 0 for case in list_case_directories(warped)]
    if method == "staple":
        fused = sitk.STAPLE(masks, 1.0, 1, 11) > 0.5
    else:
        images = [
            sitk.ReadImage(case / "mr.nii.gz", sitk.sitkFloat32) for case in list_case_directories(warped)
        ]
        fused = run_joint_label_fusion(fixed, images, masks)
    sitk.WriteImage(fused, output_path)


if __name__ == "__main__":
    {"segment": segment_with_peer, "fuse": fuse_with_peer}[sys.argv[1]](*sys.argv[2:])
