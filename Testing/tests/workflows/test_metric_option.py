"""A metric that is added with one class and one registry entry can be selected by users."""

import json

import pytest

import boneatlas
from boneatlas.common.options.crossval import StudyPlan
from boneatlas.common.options.registration import METRICS
from boneatlas.registration.metrics.feature_ncc import FeatureNccMetric
from support.cohorts import create_case_images, run_command, write_case, write_library

CONSTANT_SIMILARITY = 0.875


class ConstantMetric(FeatureNccMetric):
    """Compresses the default's similarity to nearly a constant, which identifies the metric in a result."""

    def compute_similarity(self, target, indices, sample_features):
        similarities, inside_counts = super().compute_similarity(target, indices, sample_features)
        return CONSTANT_SIMILARITY + 1e-3 * similarities, inside_counts


@pytest.fixture(autouse=True)
def registered_metric(monkeypatch):
    monkeypatch.setitem(METRICS, "constant", f"{__name__}:ConstantMetric")


@pytest.fixture
def library(tmp_path):
    return write_library(tmp_path / "library", count=2)


def read_record(directory):
    return json.loads((directory / "run.json").read_text(encoding="utf-8"))


def test_register_scores_with_the_selected_metric(library, tmp_path):
    mr = create_case_images(2)["mr"]
    outcomes = boneatlas.register(mr, library, tmp_path / "out", metric="constant")
    assert [outcome.score for outcome in outcomes] == pytest.approx([CONSTANT_SIMILARITY] * 2, abs=2e-3)


def test_segment_command_records_the_selected_metric(library, tmp_path):
    write_case(tmp_path / "patient", mr=create_case_images(2)["mr"])
    arguments = (tmp_path / "patient" / "mr.nii.gz", "--atlases", library, "--out", tmp_path / "out")
    assert run_command("segment", *arguments, "--metric", "constant") == 0
    record = read_record(tmp_path / "out")
    assert record["settings"]["metric"] == record["config"]["registration"]["metric"] == "constant"
    assert "registration_scoring" not in record["config"]


def test_segment_cohort_treats_a_record_without_a_metric_as_the_default(library, tmp_path):
    write_case(tmp_path / "cohort" / "a", mr=create_case_images(2)["mr"])

    def get_status(**keywords):
        [summary] = boneatlas.segment_cohort(tmp_path / "cohort", library, tmp_path / "out", **keywords)
        return summary.status

    assert (get_status(), get_status(metric="constant")) == ("segmented", "failed")
    record = read_record(tmp_path / "out" / "a")
    del record["settings"]["metric"]
    (tmp_path / "out" / "a" / "run.json").write_text(json.dumps(record))
    assert (get_status(), get_status(metric="constant")) == ("kept", "failed")


def test_crossval_does_not_reuse_registrations_of_another_metric(library, tmp_path):
    plan, output_directory = StudyPlan(methods=("vote",), pet=False), tmp_path / "out"
    boneatlas.crossval(library, output_directory, plan=plan)
    with pytest.raises(boneatlas.OutputError, match="other images, settings or code"):
        boneatlas.crossval(library, output_directory, plan=plan, metric="constant")
    study = boneatlas.crossval(library, output_directory, plan=plan, metric="constant", overwrite=True)
    scores = [row.score for target in study.scores.values() for row in target.registrations]
    assert scores == pytest.approx([CONSTANT_SIMILARITY] * 2, abs=2e-3)


@pytest.mark.parametrize(
    ("keywords", "message"),
    [
        ({"metric": "mse"}, r"no metric 'mse'\. Choose from feature-ncc, constant"),
        ({"metric": "constant", "registration": "elastix"}, "'elastix' has its own metric"),
    ],
)
def test_segment_rejects_an_unusable_metric_before_reading(tmp_path, keywords, message):
    with pytest.raises(boneatlas.InputError, match=message):
        boneatlas.segment(tmp_path / "missing.nii", tmp_path, **keywords)
