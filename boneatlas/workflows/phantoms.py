"""Writing phantoms as a library of case directories."""

from pathlib import Path

from boneatlas.common.errors import InputError
from boneatlas.common.files.tables import NAMES_FILE, write_names
from boneatlas.common.progress import Progress, ignore_progress, track_progress
from boneatlas.core.parallel import map_in_threads
from boneatlas.io.images import write_volume
from boneatlas.phantom import Subject, make_subject
from boneatlas.workflows.run import Run


def write_population(
    folder: Path | str,
    count: int,
    region: str = "neck",
    seed: int = 0,
    *,
    spacing_mm: float | None = None,
    pose_seed: int | None = None,
    pet: bool = False,
    overwrite: bool = False,
    progress: Progress = ignore_progress,
) -> list[Path]:
    """Write a library of phantoms, each with an MR image, a CT image and labelled bones.

    Args:
        folder: The output directory. It receives one case directory per subject, and `labels.csv`.
        count: The number of subjects, 1 or more.
        region: The field of view: "neck", "torso" or "whole-body".
        seed: The seed of the first subject. The others have `seed + 1`, `seed + 2` and so on.
        spacing_mm: The isotropic voxel size. None selects the region's own voxel size.
        pose_seed: Each value gives the same subjects in another posture. None gives their default posture.
        pet: Whether each subject's true PET activity is also written.
        overwrite: Whether an earlier result in `folder` is replaced.
        progress: A function that receives the current stage and the completed fraction.

    Returns:
        The case directories, in order of seed.

    Raises:
        InputError: `count` is less than 1, or `make_subject` rejects an argument.
        OutputError: `folder` cannot be written, or has a result while `overwrite` is false.
    """
    if count < 1:
        raise InputError(f"`count` must be 1 or more, not {count}.")
    case_names = {case_seed: f"phantom_{case_seed:03d}" for case_seed in range(seed, seed + count)}
    with Run("phantoms", overwrite=overwrite, progress=progress) as run:
        directory = run.open_directory(folder, [NAMES_FILE, *case_names.values()])
        run.record.settings = {
            "count": count,
            "region": region,
            "seed": seed,
            "pose_seed": pose_seed,
            "spacing_mm": spacing_mm,
            "pet": pet,
        }
        label_names: dict[int, str] = {}
        description = "Generating phantoms"
        with run.track_stage("generation", description, 1.0) as stage_progress:
            for case_seed, name in track_progress(case_names.items(), count, description, stage_progress):
                subject = make_subject(case_seed, region, spacing_mm, pose_seed)
                _write_case(subject, directory / name, include_pet=pet)
                label_names |= subject.labels.names
        write_names(label_names, directory / NAMES_FILE)
    return [Path(folder, name) for name in case_names.values()]


def _write_case(subject: Subject, directory: Path, include_pet: bool) -> None:
    volumes = {"mr": subject.mr, "ct": subject.ct, "labels": subject.labels}
    if include_pet:
        volumes["pet"] = subject.pet()
    directory.mkdir()
    list(
        map_in_threads(lambda role: write_volume(volumes[role], directory / f"{role}.nii.gz"), list(volumes))
    )
