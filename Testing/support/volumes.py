"""Small test volumes, and Hypothesis strategies for oblique and sheared grids."""

import nibabel
import numpy as np
import SimpleITK as sitk
from hypothesis import strategies as st
from scipy import ndimage
from scipy.spatial.transform import Rotation

from boneatlas.core.affine import create_affine_matrix
from boneatlas.core.grid import Grid
from boneatlas.core.itk import get_itk_grid
from boneatlas.core.volume import LabelMap, Volume

SHAPE = (12, 14, 16)
OBLIQUE = Grid.axial(SHAPE, (3.0, 1.25, 0.75), (-310.5, 42.25, 1500.0)).moved(
    create_affine_matrix(Rotation.from_euler("xyz", (12, -7, 25), degrees=True).as_matrix(), np.zeros(3))
)
TILTED = Grid(
    SHAPE, OBLIQUE.index_to_world @ create_affine_matrix([[1, 0, 0], [0.7, 1, 0], [0, 0, 1]], np.zeros(3))
)

seeds = st.integers(0, 2**32 - 1)


@st.composite
def generate_grids(draw, shear=True, min_length=2):
    """Draw an anisotropic grid of any orientation and handedness, far from the origin."""
    random = np.random.default_rng(draw(seeds))
    shape = draw(st.tuples(*[st.integers(min_length, 9)] * 3))
    rotation = Rotation.from_rotvec(random.normal(size=3)).as_matrix() if draw(st.booleans()) else np.eye(3)
    axes = rotation[:, random.permutation(3)] * random.choice([-1, 1], 3) * random.uniform(0.5, 4, 3)
    if shear and draw(st.booleans()):
        axes[:, 0] += 0.3 * axes[:, 1]
    return Grid(shape, create_affine_matrix(axes, random.uniform(-2000, 2000, 3)))


def create_noise(grid, seed=0):
    return Volume(np.random.default_rng(seed).uniform(0, 100, grid.shape).astype(np.float32), grid)


def _create_limb(values, grid):
    """Return nested boxes with the `values` of air, fat, muscle and bone, from the outside in, plus noise."""
    array = np.full(grid.shape, values[0], np.int16)
    for depth, value in zip((1, 2, 5), values[1:], strict=True):
        array[:, depth:-depth, depth:-depth] = value
    return Volume(array + np.random.default_rng(0).integers(0, 10, grid.shape, dtype=np.int16), grid)


def create_small_ct(grid=OBLIQUE):
    return _create_limb((-1000, -100, 40, 700), grid)


def create_small_mr(grid=OBLIQUE):
    return _create_limb((0, 900, 300, 50), grid)


def create_small_labels(grid=OBLIQUE):
    array = (create_small_ct(grid).array > 140).astype(np.uint8)
    array[grid.shape[0] // 2 :] *= 7
    return LabelMap(array, grid, {1: "L5", 7: "T11"})


def assert_volumes_equal(volume, expected):
    assert volume.grid.matches(expected.grid)
    np.testing.assert_array_equal(volume.array, expected.array)


def convert_from_itk(image):
    return Volume(sitk.GetArrayFromImage(image), get_itk_grid(image))


def generate_triples(elements):
    return st.tuples(elements, elements, elements).map(np.array)


def create_label_row(values, names=None):
    """Return a label map that is one row of voxels with `values`."""
    array = np.reshape(values, (1, 1, -1))
    return LabelMap(array, Grid.axial(array.shape, (1, 1, 1)), names or {})


def create_placeholder_names(*values):
    return {value: f"label {value}" for value in values}


def write_raw_nifti(path, array, sform=None, qform=None, codes=(1, 1), **fields):
    """Write a NIfTI file without validating its header. `codes` are those of the sform and the qform."""
    header = nibabel.Nifti1Header(endianness=">" if array.dtype.byteorder == ">" else "<")
    header.set_data_shape(array.shape)
    header.set_data_dtype(array.dtype)
    header.set_sform(np.eye(4) if sform is None else sform, codes[0])
    header.set_qform(header.get_sform() if qform is None else qform, codes[1])
    for name, value in {"vox_offset": 352, **fields}.items():
        header[name] = value
    path.write_bytes(header.binaryblock + bytes(4) + array.tobytes("F"))
    return path


LONG_ROW_GRIDS = st.builds(
    Grid.axial,
    st.tuples(st.integers(1, 9), st.integers(1, 25), st.integers(2, 150)),
    st.tuples(*[st.floats(0.3, 5)] * 3),
)


@st.composite
def generate_mask_pairs(draw):
    """Draw a grid and two masks on it. Each has at least one voxel, and lacks at least one."""
    grid, rng = draw(LONG_ROW_GRIDS), np.random.default_rng(draw(st.integers(0, 2**16)))
    noise = ndimage.gaussian_filter(rng.random((2, *grid.shape)), (0, 1, 1, 2))
    fractions = st.sampled_from([0, 0.02, 0.3, 0.9])
    return grid, *(field <= np.quantile(field, draw(fractions)) for field in noise)


def draw_points(grid, seed, margin_voxels=0):
    """Return 20 random points between the corner voxels of `grid`, or up to `margin_voxels` beyond them."""
    upper = np.subtract(grid.shape, 1) + margin_voxels
    return grid.to_world(np.random.default_rng(seed).uniform(-margin_voxels, upper, (20, 3)))


def sample_with_scipy(volume, points, order=1):
    """Return the values of `volume` at `points`, independently of the engine's interpolation."""
    return ndimage.map_coordinates(volume.array, volume.grid.to_index(points).T, order=order, mode="nearest")
