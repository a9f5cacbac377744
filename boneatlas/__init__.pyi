# The public names. Type checkers read this file, and `__init__.py` loads each name from it on first use.
from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode, Quality, Severity
from boneatlas.common.errors import (
    BoneAtlasError,
    CorruptFileError,
    InputError,
    OrientationError,
    OutputError,
    RegistrationError,
    ResourceError,
)
from boneatlas.common.options.crossval import StudyPlan
from boneatlas.common.options.fusion import FusionSettings
from boneatlas.core.grid import Grid
from boneatlas.core.resampling import resample
from boneatlas.core.volume import LabelMap, Volume, VolumeMetadata
from boneatlas.datasets.atlas import Atlas
from boneatlas.datasets.library import AtlasLibrary
from boneatlas.io.images import read_ct, read_mr, read_volume, write_volume
from boneatlas.io.labels import read_labels, write_segmentation
from boneatlas.multiatlas.preprocessing import Preprocessing
from boneatlas.phantom import make_subject
from boneatlas.workflows.adapt import adapt
from boneatlas.workflows.align_pairs import align_pairs
from boneatlas.workflows.cohort.segment import segment_cohort
from boneatlas.workflows.crossval.study import crossval
from boneatlas.workflows.demo import demo
from boneatlas.workflows.evaluate import evaluate
from boneatlas.workflows.export import export
from boneatlas.workflows.fuse_labels import fuse_labels
from boneatlas.workflows.mumap import mumap
from boneatlas.workflows.pet_bias import pet_bias
from boneatlas.workflows.phantoms import write_population
from boneatlas.workflows.propagate import propagate
from boneatlas.workflows.segment import fuse_registered, register, segment
from boneatlas.workflows.train import train

__version__: str
__all__ = [
    "Atlas",
    "AtlasLibrary",
    "BoneAtlasError",
    "CorruptFileError",
    "Diagnostic",
    "DiagnosticCode",
    "FusionSettings",
    "Grid",
    "InputError",
    "LabelMap",
    "OrientationError",
    "OutputError",
    "Preprocessing",
    "Quality",
    "RegistrationError",
    "ResourceError",
    "Severity",
    "StudyPlan",
    "Volume",
    "VolumeMetadata",
    "adapt",
    "align_pairs",
    "crossval",
    "demo",
    "evaluate",
    "export",
    "fuse_labels",
    "fuse_registered",
    "make_subject",
    "mumap",
    "pet_bias",
    "propagate",
    "read_ct",
    "read_labels",
    "read_mr",
    "read_volume",
    "register",
    "resample",
    "segment",
    "segment_cohort",
    "train",
    "write_population",
    "write_segmentation",
    "write_volume",
]
