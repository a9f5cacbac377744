from dataclasses import replace

import numpy as np
import pytest

from boneatlas import Atlas, AtlasLibrary, InputError, OutputError, Preprocessing, write_volume
from boneatlas.common.files.tables import write_names
from boneatlas.datasets.sources import CaseSource
from boneatlas.multiatlas.prepare import prepare_library
from boneatlas.multiatlas.preprocessing import IntensityConfig
from boneatlas.registration.bone_guided.config import BoneGuidedConfig
from support.studies import transform_volume
from support.volumes import create_small_ct, create_small_labels, create_small_mr

ATLAS = Atlas("a", create_small_labels(), {"mr": create_small_mr()})


@pytest.fixture(autouse=True)
def empty_cache(monkeypatch, tmp_path):
    monkeypatch.setenv("BONEATLAS_CACHE", str(tmp_path / "cache"))


def write_library(directory, case_name):
    (directory / case_name).mkdir(parents=True)
    write_volume(ATLAS.mr, directory / case_name / "mr.nii")
    write_volume(ATLAS.labels, directory / case_name / "labels.nii")
    return AtlasLibrary.from_directory(directory)


def prepare_last_key(*atlases, preprocessing=None, **configs):
    library = AtlasLibrary.from_atlases(atlases)
    return prepare_library(library, preprocessing or Preprocessing(), **configs)[-1].entry.key


def test_prepare_library_loads_no_atlas_whose_contents_are_cached(tmp_path, monkeypatch):
    (first,) = prepare_library(write_library(tmp_path / "first", "a"), Preprocessing())
    monkeypatch.setattr(CaseSource, "load_atlas", lambda source: pytest.fail("The atlas was loaded again."))
    (second,) = prepare_library(write_library(tmp_path / "second", "b"), Preprocessing())
    assert (second.name, second.entry) == ("b", first.entry)


def test_prepare_library_detects_a_changed_names_file(tmp_path):
    library = write_library(tmp_path / "library", "a")
    assert prepare_library(library, Preprocessing())[0].label_names == {1: "label 1", 7: "label 7"}
    write_names({1: "L5", 7: "L4"}, tmp_path / "library" / "labels.csv")
    assert prepare_library(library, Preprocessing())[0].label_names == {1: "L5", 7: "L4"}


def test_prepare_library_keys_atlases_in_memory_by_contents_settings_and_config():
    mr, translation = ATLAS.mr, np.eye(4)
    translation[0, 3] = 1
    brighter = replace(ATLAS, images={"mr": mr.with_array(mr.array * 2)})
    keys = [
        prepare_last_key(ATLAS),
        prepare_last_key(brighter),
        prepare_last_key(replace(ATLAS, images={"mr": transform_volume(mr, translation)})),
        prepare_last_key(replace(ATLAS, images={"mr": mr, "ct": create_small_ct()})),
        prepare_last_key(replace(ATLAS, labels=replace(ATLAS.labels, names={1: "T2", 7: "T1"}))),
        prepare_last_key(replace(ATLAS, valid_mask=mr.with_array(np.ones(mr.grid.shape, bool)))),
        prepare_last_key(ATLAS, preprocessing=Preprocessing(denoise=True)),
        prepare_last_key(ATLAS, registration_config=BoneGuidedConfig(large_image_litres=1)),
        prepare_last_key(ATLAS, intensity_config=IntensityConfig(range_percentiles=(1, 99))),
        # The first atlas is the reference of histogram matching.
        prepare_last_key(ATLAS, replace(ATLAS, name="b"), preprocessing=Preprocessing(match_histograms=True)),
        prepare_last_key(
            brighter, replace(ATLAS, name="b"), preprocessing=Preprocessing(match_histograms=True)
        ),
    ]
    assert len(set(keys)) == len(keys)
    assert prepare_last_key(replace(ATLAS, name="renamed")) == keys[0]


def test_prepare_library_names_every_atlas_without_an_mr():
    atlases = [ATLAS, Atlas("b", ATLAS.labels), Atlas("c", ATLAS.labels, {"ct": create_small_ct()})]
    with pytest.raises(InputError, match=r"(?s)2 errors.*Atlas b has no MR.*Atlas c has no MR"):
        prepare_last_key(*atlases)


def test_prepare_library_raises_output_error_for_an_unwritable_cache(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(OutputError, match="BONEATLAS_CACHE"):
        prepare_last_key(ATLAS)
