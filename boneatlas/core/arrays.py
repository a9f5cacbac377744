"""Aliases that state the shape and meaning of an array. The type checker checks only the element type."""

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.floating]
"""Real values, in a shape that the docstring states."""

type IntArray = NDArray[np.integer]
"""Integers, in a shape that the docstring states."""

type Mask = NDArray[np.bool]
"""True for each selected voxel or element."""

type Voxels = np.ndarray
"""The voxels of an image or a label map, with three axes and any numeric type."""

type Points = NDArray[np.floating]
"""World positions in LPS millimetres, with shape `(..., 3)`."""

type Indices = NDArray[np.floating]
"""Continuous voxel indices in the array's axis order, with shape `(..., 3)`."""

type FlatIndices = NDArray[np.integer]
"""Indices into a flattened array, with shape `(n,)`."""

type Spacing = NDArray[np.floating]
"""The voxel size in millimetres along each array axis, with shape `(3,)`."""

type Affine = NDArray[np.floating]
"""A homogeneous transform matrix, with shape `(4, 4)`."""

type Affines = NDArray[np.floating]
"""A stack of homogeneous transform matrices, with shape `(n, 4, 4)`."""
