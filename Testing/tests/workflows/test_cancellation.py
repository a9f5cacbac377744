"""An exception in the `progress` callback cancels the workflows that otherwise survive a failed case."""

import pytest

from boneatlas import InputError, crossval, segment_cohort
from support.cohorts import write_library


@pytest.mark.parametrize("error_class", [RuntimeError, InputError, OSError])
@pytest.mark.parametrize("workflow", [segment_cohort, crossval])
def test_workflow_propagates_an_exception_of_the_progress_callback(tmp_path, workflow, error_class):
    library, error, stages = write_library(tmp_path / "library", count=2), error_class("Cancelled."), []

    def cancel_first_task(stage, fraction):
        stages.append(stage)
        if stage == "case0: Preparing the target":
            raise error

    directories = [library, library] if workflow is segment_cohort else [library]
    with pytest.raises(error_class) as raised:
        workflow(*directories, tmp_path / "out", progress=cancel_first_task)
    assert raised.value is error
    assert stages[-1] == "case0: Preparing the target"
    assert not list(tmp_path.glob("out/**/run.json"))
