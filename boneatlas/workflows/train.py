"""Training an articulated atlas."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from threadpoolctl import threadpool_limits

from boneatlas.articulated.model.atlas import ArticulatedAtlas
from boneatlas.articulated.training.train import TrainingConfig, train_atlas
from boneatlas.common.diagnostics import Diagnostic, HasDiagnostics
from boneatlas.common.errors import InputError
from boneatlas.common.options.articulated import MODALITIES
from boneatlas.common.progress import Progress, ignore_progress
from boneatlas.datasets.training_layouts import create_cases_from_pairs, find_training_cases
from boneatlas.io.images import VolumeSource
from boneatlas.workflows.run import Run
from boneatlas.workflows.storage.articulated_atlas import write_articulated_atlas


@dataclass(frozen=True)
class TrainingResult(HasDiagnostics):
    """The result of `train`.

    Attributes:
        atlas: The trained atlas, which `adapt` and `propagate` accept as their `atlas`.
        diagnostics: One entry for each label that is probably wrong. `warnings` has their messages.
        without_image: The names of the cases that have no image, and so gave only shape and posture.
    """

    atlas: ArticulatedAtlas
    diagnostics: list[Diagnostic]
    without_image: list[str]


def train(
    cases: Path | str | Sequence[tuple[VolumeSource | None, VolumeSource]],
    out: Path | str | None = None,
    *,
    bones: Sequence[str] = (),
    modality: str | None = None,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> TrainingResult:
    """Train an articulated atlas on cases whose bones are labelled individually.

    One case is enough, and a case need not contain every bone. Labels that are probably wrong, such as
    swapped vertebrae, are reported, and they are excluded if another case has the same bones.

    Args:
        cases: A directory of case directories, a TotalSegmentator or VerSe data set as downloaded, or
            (image, labels) pairs of paths or volumes. The image of a pair may be None.
        out: The atlas file to write, such as `atlas.npz`. With None, nothing is written.
        bones: The names of the bones in the atlas. By default it has every labelled bone.
        modality: "ct" or "mr". None means "ct", unless `cases` is a directory that has only MR images.
        overwrite: Whether an existing `out` is replaced.
        progress: A function that receives the current stage and the completed fraction.

    Returns:
        The atlas, and the diagnostics about the training labels.

    Raises:
        InputError: A case cannot be read, no case has one of `bones`, or the bones form groups that never
            appear in the same case.
        OutputError: `out` cannot be written, is an input, or exists while `overwrite` is false.
    """
    if modality not in (None, *MODALITIES):
        raise InputError(f"There is no modality {modality!r}. Use {' or '.join(MODALITIES)}.")
    if isinstance(cases, Path | str):
        training_cases, modality = find_training_cases(Path(cases), modality, bones)
    else:
        modality = modality or "ct"
        training_cases = create_cases_from_pairs(cases, modality)
    input_paths = [path for case in training_cases for path in case.input_paths]
    with Run("train", inputs=input_paths, overwrite=overwrite, progress=progress) as run:
        output_path = run.open_file(out) if out else None
        config = run.record.config["training"] = TrainingConfig()
        with run.track_stage("training", "Reading the cases", 1.0) as stage_progress, threadpool_limits(1):
            atlas, run.record.diagnostics = train_atlas(
                training_cases, modality, bones, config, stage_progress
            )
        if output_path:
            write_articulated_atlas(atlas, output_path)
    without_image = [case.name for case in training_cases if not case.read_image]
    return TrainingResult(atlas, run.record.diagnostics, without_image)
