"""A phantom in two postures, on oblique grids with distant origins, for tests of propagation."""

from dataclasses import replace

import numpy as np

from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.grid import Grid
from boneatlas.core.poses import create_rotation, create_translation
from boneatlas.core.resampling import resample, resample_antialiased
from boneatlas.core.volume import LabelMap, Volume
from boneatlas.phantom import make_subject
from support.simulated_mr import CtMrPair

VERTEBRAE_IN_VIEW = ("C2", "C3", "C4", "C5", "C6", "C7")


def select_labels(labels, names):
    selected = {value: name for value, name in labels.names.items() if name in names}
    return LabelMap(labels.array * np.isin(labels.array, list(selected)), labels.grid, selected)


def create_oblique_pair():
    """Return an oblique CT and, far from it, a left-handed, oblique sagittal MR of part of the neck."""
    ct_subject, mr_subject = (make_subject(3, "neck", spacing_mm=2, pose_seed=seed) for seed in (1, 2))
    labels = select_labels(ct_subject.labels, ("skull", "C1", *VERTEBRAE_IN_VIEW, "T1"))
    spine = select_labels(mr_subject.labels, VERTEBRAE_IN_VIEW)
    centre = spine.grid.to_world(np.argwhere(spine.array).mean(axis=0))
    mr_grid = Grid((20, 96, 80), create_affine_matrix([[4, 0, 0], [0, 0, 1.6], [0, 1.6, 0]], np.zeros(3)))
    mr_grid = mr_grid.moved(
        create_rotation(np.array([0.15, 0.06, -0.08]), centre) @ create_translation(centre - mr_grid.centre)
    )
    thick_slices = resample_antialiased(mr_subject.mr, mr_subject.mr.grid.with_spacing(np.array([2, 2, 3])))
    mr = resample(thick_slices, mr_grid)
    to_ct = create_rotation(np.array([0.05, -0.04, 0.07]), np.array([900.0, 0, -700]))
    to_mr = create_translation(np.array([-250.0, 400, 1200]))
    poses = {
        name: to_mr @ mr_subject.bone_poses[name] @ np.linalg.inv(to_ct @ ct_subject.bone_poses[name])
        for name in labels.names.values()
    }
    ct, labels = (replace(volume, grid=volume.grid.moved(to_ct)) for volume in (ct_subject.ct, labels))
    return CtMrPair(ct, labels, Volume(mr.array, mr_grid.moved(to_mr)), poses)
