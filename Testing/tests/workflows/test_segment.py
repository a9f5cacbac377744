import json
import shutil
from dataclasses import asdict, replace

import nibabel
import numpy as np
import pytest

import boneatlas
from boneatlas import (
    Atlas,
    AtlasLibrary,
    InputError,
    OrientationError,
    OutputError,
    RegistrationError,
    evaluate,
    read_labels,
    read_volume,
    resample,
    write_volume,
)
from boneatlas.cli.main import main
from boneatlas.common.diagnostics import DiagnosticCode
from boneatlas.common.files.tables import write_names
from boneatlas.core.affine import create_affine_matrix
from boneatlas.multiatlas.screening import RejectionCode, ScreeningConfig
from support.studies import (
    UPPER_NECK_BONES,
    create_upper_neck_volumes,
    permute_axes,
    read_record,
    transform_volume,
    write_case_volumes,
)
from support.volumes import assert_volumes_equal, create_noise


def run_main(*arguments):
    return main(list(map(str, arguments)))


def segment_case0(mr, library, *arguments, **keywords):
    """Segment `mr` with the library's other cases."""
    return boneatlas.segment(mr, library, *arguments, exclude=["case0"], **keywords)


def create_atlas(seed):
    images = create_upper_neck_volumes(seed)
    return Atlas(f"case{seed}", images.pop("labels"), images)


def get_rejection_codes(result):
    return {outcome.name: outcome.rejection_code for outcome in result.atlases if not outcome.used}


def shift_label_names(case_directory):
    """Give each bone the name of its neighbour, as in a spine that is labelled one level off."""
    names = read_labels(case_directory / "labels.nii.gz").names
    shifted = {value: name if name == "mandible" else f"C{int(name[1]) + 1}" for value, name in names.items()}
    write_names(
        shifted | {value: "hyoid" for value in names if names[value] == "mandible"},
        case_directory / "labels.csv",
    )


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    directory = tmp_path_factory.mktemp("library")
    for seed in range(4):
        write_case_volumes(directory / f"case{seed}", **create_upper_neck_volumes(seed))
    write_names(create_upper_neck_volumes(0)["labels"].names, directory / "labels.csv")
    return directory


@pytest.fixture
def library_copy(library, tmp_path):
    return shutil.copytree(library, tmp_path / "library")


@pytest.fixture(scope="module")
def mr(library):
    return library / "case0" / "mr.nii.gz"


@pytest.fixture(scope="module")
def result_directory(library, mr, tmp_path_factory):
    parent = tmp_path_factory.mktemp("run")
    options = ["--exclude", "case0", "--out", parent / "result", "--warped", parent / "warped", "--review"]
    assert run_main("segment", mr, "--atlases", library, *options) == 0
    return parent / "result"


@pytest.fixture(scope="module")
def warped_directory(result_directory):
    return result_directory.parent / "warped"


@pytest.fixture(scope="module")
def expected_labels(result_directory):
    return read_labels(result_directory / "labels.nii.gz")


def test_segment_finds_and_names_every_bone(result_directory, library):
    scores = evaluate(result_directory, library / "case0" / "labels.nii.gz")
    assert set(scores.bones) == set(UPPER_NECK_BONES)
    assert min(bone.dice for bone in scores.bones.values()) > 0.75


def test_segment_writes_the_documented_files(result_directory, expected_labels, mr):
    volume_files = [
        f"{stem}.nii.gz"
        for stem in ("coverage", "disagreement", "labels", "mu_map", "probability", "pseudo_ct")
    ]
    assert read_record(result_directory)["files"] == sorted([*volume_files, "labels.csv", "report.html"])
    assert all(
        read_volume(result_directory / name).grid.matches(read_volume(mr).grid) for name in volume_files
    )
    assert b"1/cm" in nibabel.load(result_directory / "mu_map.nii.gz").header["descrip"].item()
    assert (
        np.median(read_volume(result_directory / "pseudo_ct.nii.gz").array[expected_labels.array > 0]) > 200
    )


def test_segment_records_atlases_settings_configs_and_timings(result_directory, warped_directory):
    record, warped_record = read_record(result_directory), read_record(warped_directory)
    assert [atlas["name"] for atlas in record["atlases"]] == ["case1", "case2", "case3"]
    assert sum(atlas["weight"] for atlas in record["atlases"]) == pytest.approx(1, abs=1e-3)
    assert record["settings"]["method"] == "l-image"
    fusion_configs = {"l-image", "extrapolation", "ct_prior", "tissue_classification", "uncertainty"}
    assert set(record["config"]) == {"multiatlas", "registration", *fusion_configs}
    assert record["config"]["multiatlas"]["screening"] == asdict(ScreeningConfig())
    registration_stages = ["reading", "preparing atlases", "preparing the target", "registration"]
    later_stages = ["fusion", "attenuation", "review", "writing warped atlases", "writing"]
    assert list(record["timings"]) == registration_stages + later_stages
    assert warped_record["command"] == "register"
    assert set(warped_record["settings"]) == {"registration", "metric", "preprocessing", "exclude"}
    assert set(warped_record["config"]) == {"multiatlas", "registration"}


@pytest.mark.parametrize(
    "create_atlases",
    [
        AtlasLibrary.from_directory,
        lambda directory: list(AtlasLibrary.from_directory(directory)),
        lambda directory: [create_atlas(seed) for seed in (2, 0, 3, 1)],
        lambda directory: AtlasLibrary.from_atlases(map(create_atlas, range(4))),
    ],
    ids=["library of a directory", "loaded atlases", "unsorted atlases", "library in memory"],
)
def test_segment_gives_the_directory_result_for_any_kind_of_library(
    create_atlases, result_directory, library, mr
):
    result = segment_case0(mr, create_atlases(library))
    for name in ("labels", "probability", "pseudo_ct"):
        assert_volumes_equal(getattr(result, name), read_volume(result_directory / f"{name}.nii.gz"))
    assert result.labels.names == read_labels(result_directory / "labels.nii.gz").names
    assert list(map(asdict, result.atlases)) == read_record(result_directory)["atlases"]


def test_register_gives_the_directory_result_for_atlases_in_memory(warped_directory, mr, tmp_path):
    outcomes = boneatlas.register(mr, [create_atlas(seed) for seed in (1, 2, 3)], tmp_path)
    assert list(map(asdict, outcomes)) == read_record(warped_directory)["atlases"]
    paths = sorted(path.relative_to(tmp_path) for path in tmp_path.glob("*/*.nii.gz"))
    assert len(paths) == 12
    for path in paths:
        assert_volumes_equal(read_volume(tmp_path / path), read_volume(warped_directory / path))


def test_fuse_after_register_gives_the_result_of_segment(result_directory, library, mr, tmp_path):
    warped, fused = tmp_path / "warped", tmp_path / "fused"
    assert run_main("register", mr, "--atlases", library, "--exclude", "case0", "--out", warped) == 0
    assert run_main("fuse", warped, "--target", mr, "--out", fused) == 0
    assert evaluate(fused, result_directory).overall.dice > 0.999
    assert (fused / "labels.csv").read_text() == (result_directory / "labels.csv").read_text()
    record, expected_record = read_record(fused), read_record(result_directory)
    del expected_record["config"]["uncertainty"]  # Only a review uses it.
    assert (record["settings"], record["config"]) == (expected_record["settings"], expected_record["config"])


def test_fuse_registered_takes_another_method_and_fewer_atlases(warped_directory, mr):
    result = boneatlas.fuse_registered(warped_directory, mr, method="vote", exclude=["case1", "case2"])
    case = warped_directory / "case3"
    expected = read_labels(case / "labels.nii.gz").array * read_volume(case / "mask.nii.gz").array
    np.testing.assert_array_equal(result.labels.array, expected)


def test_fuse_registered_rejects_atlases_registered_to_another_mr(warped_directory, library):
    with pytest.raises(InputError, match="another MR"):
        boneatlas.fuse_registered(warped_directory, library / "case1" / "mr.nii.gz")


def test_fuse_registered_accepts_images_padded_with_nan(warped_directory, result_directory, mr, tmp_path):
    warped = shutil.copytree(warped_directory, tmp_path / "warped")
    for role in ("mr", "ct"):
        image = read_volume(warped / "case1" / f"{role}.nii.gz")
        image.array[len(image.array) // 2] = np.nan
        write_volume(image, warped / "case1" / f"{role}.nii.gz")
    result = boneatlas.fuse_registered(warped, mr)
    assert evaluate(result.labels, result_directory).overall.dice > 0.97
    assert np.isfinite(result.pseudo_ct.array).all()


@pytest.mark.parametrize("is_unversioned", [False, True])
def test_fuse_registered_warns_about_a_stored_level_mismatch(is_unversioned, library_copy, mr, tmp_path):
    shift_label_names(library_copy / "case3")
    warped = tmp_path / "warped"
    boneatlas.register(mr, library_copy, warped, exclude=["case0"])
    if is_unversioned:
        record = read_record(warped)
        del record["format_version"], record["diagnostics"], record["config"]
        record["atlases"] = [
            {key: atlas[key] for key in ("name", "score", "used", "reason")} for atlas in record["atlases"]
        ]
        (warped / "run.json").write_text(json.dumps(record))
    result = boneatlas.fuse_registered(warped, mr, exclude=["case3"])
    assert get_rejection_codes(result) == {"case3": RejectionCode.LEVEL_MISMATCH}
    assert result.diagnostics[0].code == DiagnosticCode.SPINAL_LEVEL_UNCERTAIN


@pytest.mark.parametrize(("options", "method"), [([], "vote"), (["--method", "sba"], "sba")])
def test_fuse_command_fuses_warped_label_maps(options, method, warped_directory, result_directory, tmp_path):
    label_maps, fused = sorted(warped_directory.glob("*/labels.nii.gz")), tmp_path / "fused.nii.gz"
    assert run_main("fuse", *label_maps, *options, "--out", fused) == 0
    assert_volumes_equal(read_labels(fused), boneatlas.fuse_labels(label_maps, method=method).labels)
    assert evaluate(fused, result_directory).overall.dice > 0.8


def test_segment_is_invariant_to_the_axis_order_and_intensity_scale_of_the_target(
    expected_labels, library, mr
):
    target = permute_axes(read_volume(mr))
    result = segment_case0(target.with_array(target.array * np.float32(0.013) - 2), library)
    assert result.labels.grid.matches(target.grid)
    assert evaluate(result.labels, expected_labels).overall.dice > 0.98


def test_segment_is_invariant_to_the_position_axis_order_and_label_values_of_atlases(
    expected_labels, library, mr, tmp_path
):
    for seed in (1, 2, 3):
        translation = create_affine_matrix(np.eye(3), (700 * seed, -300, 1500))
        volumes = {
            role: permute_axes(transform_volume(volume, translation))
            for role, volume in create_upper_neck_volumes(seed).items()
        }
        write_case_volumes(tmp_path / f"case{seed}", **volumes)
    shutil.copy(library / "labels.csv", tmp_path)
    case = tmp_path / "case3"
    labels = read_labels(case / "labels.nii.gz")
    write_volume(labels.with_array(labels.array.astype(np.uint16) * 100), case / "labels.nii.gz")
    write_names({100 * value: name.lower() for value, name in labels.names.items()}, case / "labels.csv")
    result = boneatlas.segment(mr, tmp_path)
    assert result.labels.names == expected_labels.names
    assert min(bone.dice for bone in evaluate(result.labels, expected_labels).bones.values()) > 0.97


def test_segment_is_invariant_to_the_thread_count(expected_labels, library, mr, monkeypatch, tmp_path):
    for thread_count in ("1", "5"):
        monkeypatch.setenv("BONEATLAS_CACHE", str(tmp_path / thread_count))
        monkeypatch.setenv("BONEATLAS_THREADS", thread_count)
        assert_volumes_equal(segment_case0(mr, library).labels, expected_labels)


def test_segment_thresholds_a_ct_on_its_own_grid_if_there_are_no_labels(library_copy, mr):
    for case in library_copy.glob("case*"):
        (case / "labels.nii.gz").unlink()
        ct = read_volume(case / "ct.nii.gz")
        write_volume(permute_axes(resample(ct, ct.grid.with_spacing(2.2), fill=None)), case / "ct.nii.gz")
    result = segment_case0(mr, library_copy)
    assert result.labels.names == {1: "bone"}
    assert evaluate(result.labels, create_upper_neck_volumes(0)["ct"]).overall.dice > 0.75


def test_segment_drops_a_failed_registration_without_a_warning(expected_labels, result_directory, mr):
    atlases = [create_atlas(seed) for seed in (1, 2, 3)]
    noise = replace(atlases[0], name="noise", images={"mr": create_noise(atlases[0].mr.grid)})
    result = boneatlas.segment(mr, [*atlases, noise])
    assert get_rejection_codes(result) == {"noise": RejectionCode.LOW_SCORE}
    assert result.warnings == read_record(result_directory)["warnings"]
    assert_volumes_equal(result.labels, expected_labels)


def test_segment_warns_when_atlases_disagree_on_the_level(library_copy, mr):
    shift_label_names(library_copy / "case3")
    result = segment_case0(mr, library_copy)
    assert get_rejection_codes(result) == {"case3": RejectionCode.LEVEL_MISMATCH}
    assert result.warnings[0].startswith("The level is uncertain: the atlases split 2 to 1")


def test_segment_fails_and_writes_nothing_without_a_usable_atlas(library, mr, tmp_path):
    with pytest.raises(RegistrationError, match="case1: it matches the target poorly"):
        boneatlas.segment(create_noise(read_volume(mr).grid), library, tmp_path / "result")
    assert list(tmp_path.iterdir()) == []


def test_segment_detects_a_target_that_is_upside_down(library, mr):
    with pytest.raises(OrientationError, match="front-to-back axis"):
        segment_case0(transform_volume(read_volume(mr), np.diag([-1, 1, -1, 1])), library)


def test_segment_reports_every_error_of_a_library_before_any_registration(library_copy, mr):
    (library_copy / "case1" / "mr.nii.gz").unlink()
    (library_copy / "case3" / "labels.nii.gz").write_bytes(b"")
    stages = []
    with pytest.raises(InputError, match=r"(?s)case1 has no MR.*case3"):
        segment_case0(mr, library_copy, progress=lambda stage, fraction: stages.append(stage))
    assert "Registering atlases" not in stages


def test_segment_rejects_an_existing_review_file_before_any_work(library, mr, tmp_path):
    (tmp_path / "disagreement.nii.gz").touch()
    with pytest.raises(OutputError, match="already exists"):
        segment_case0(
            mr, library, tmp_path, review=True, progress=lambda *_: pytest.fail("The work started.")
        )


def test_segment_rejects_an_existing_result_without_overwrite(result_directory, library, mr):
    with pytest.raises(OutputError, match="`overwrite`"):
        segment_case0(mr, library, result_directory)


@pytest.mark.parametrize("keyword", ["out", "warped"])
@pytest.mark.parametrize("create_atlases", [str, AtlasLibrary.from_directory])
def test_segment_rejects_an_output_directory_inside_the_library(keyword, create_atlases, library, mr):
    with pytest.raises(OutputError, match="never written to"):
        segment_case0(mr, create_atlases(library), **{keyword: library / "result"})


def test_segment_reports_progress_that_increases_to_one(library, mr, tmp_path):
    fractions = []
    segment_case0(
        mr,
        library,
        tmp_path / "result",
        review=True,
        warped=tmp_path / "warped",
        progress=lambda stage, fraction: fractions.append(round(fraction, 9)),
    )
    assert fractions == sorted(fractions)
    assert fractions[-1] == 1


def test_segment_works_with_elastix_and_the_preprocessing_of_the_paper(library, mr, tmp_path):
    preprocessing = boneatlas.Preprocessing(True, True, True, bias_iterations=5)
    result = boneatlas.segment(
        mr,
        library,
        tmp_path,
        exclude=["case0", "case2", "case3"],
        registration="elastix",
        preprocessing=preprocessing,
    )
    assert evaluate(result.labels, library / "case0" / "labels.nii.gz").overall.dice > 0.6
    config = json.loads((tmp_path / "run.json").read_text())["config"]
    assert "finest_mm" in config["registration"]
    assert "bone" in config["registration_scoring"]["samplings"]


def test_segment_finds_the_right_levels_in_a_real_spine(real_data):
    library = real_data / "spine_mr"
    names = AtlasLibrary.from_directory(library).names
    result = boneatlas.segment(library / names[0] / "mr.nii.gz", library, exclude=[names[0], *names[6:]])
    scores = evaluate(result.labels, library / names[0] / "labels.nii.gz")
    assert scores.overall.dice > 0.92
    assert min(bone.dice for bone in scores.bones.values()) > 0.88


@pytest.mark.parametrize(("target", "atlases"), [("spine_mr", "thigh_mr_ct"), ("thigh_mr_ct", "spine_mr")])
def test_segment_rejects_real_atlases_of_another_body_part(real_data, target, atlases):
    library = AtlasLibrary.from_directory(real_data / atlases)
    with pytest.raises(RegistrationError, match="same body part"):
        boneatlas.segment(min((real_data / target).glob("*/mr.nii.gz")), library, exclude=library.names[4:])
