"""A fake worker for tests of the Slicer layer. The variable `FAKE_WORKER` names the function to run.

The default, `segment_by_threshold`, labels the voxels above 100 as C1 and reports two atlases. If
`FAKE_WORKER_PSEUDO_CT` is set, it also writes a pseudo-CT.
"""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
ARGUMENTS = sys.argv[2:]
STAGING_SCRIPT = """
import sys, time
from pathlib import Path
sys.path.insert(0, sys.argv[1])
from boneatlas.common.files.outputs import stage_directory
with stage_directory(Path(sys.argv[2]), overwrite=False):
    print("staged", flush=True)
    time.sleep(120)
"""


def write_event(**event):
    print(json.dumps(event), flush=True)


def get_path_option(flag):
    return Path(ARGUMENTS[ARGUMENTS.index(flag) + 1])


def hang_in_child():
    """Start a child, as PythonSlicer does, which locks a staging directory. The stage has both PIDs."""
    command = [sys.executable, "-c", STAGING_SCRIPT, REPOSITORY, get_path_option("--out")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
        assert child.stdout.readline() == "staged\n"
        write_event(event="progress", stage=f"{os.getpid()} {child.pid}", fraction=0.25)


def report_error():
    message = "<b>mr.nrrd</b> is no MR. Choose \u00e9 another, or change `preprocessing`."
    write_event(event="error", message=message, error_class="OrientationError")
    sys.exit(1)


def report_os_error():
    write_event(event="error", message="Permission denied", error_class="PermissionError")
    sys.exit(1)


def raise_exception():
    raise ZeroDivisionError("the first line\nand a second line")


def exit_silently():
    pass


def segment_by_threshold():
    import nibabel
    import numpy as np
    import SimpleITK as sitk

    sys.path.insert(0, str(REPOSITORY))
    from boneatlas.common.diagnostics import Diagnostic, DiagnosticCode
    from boneatlas.common.files.records import RunRecord, write_run_record

    sys.stdout.buffer.write(b"library output that is not UTF-8 \xff\n")
    output_directory = get_path_option("--out")
    output_directory.mkdir()
    image = sitk.ReadImage(get_path_option("--target") if "--target" in ARGUMENTS else ARGUMENTS[1])
    mask = (sitk.GetArrayFromImage(image) > 100).astype(np.uint8)
    for name in ("labels", "probability", "disagreement", "mr"):
        nibabel.Nifti1Image(mask.T, np.eye(4)).to_filename(output_directory / f"{name}.nii.gz")
    if os.environ.get("FAKE_WORKER_PSEUDO_CT"):
        pseudo_ct = np.where(mask, 800, -1000).astype(np.int16)
        nibabel.Nifti1Image(pseudo_ct.T, np.eye(4)).to_filename(output_directory / "pseudo_ct.nii.gz")
    (output_directory / "labels.csv").write_text("value,name\n1,C1\n")
    centre = image.TransformContinuousIndexToPhysicalPoint(np.argwhere(mask).mean(axis=0)[::-1].tolist())
    results = {
        "atlases": [
            {"name": "a", "score": 0.9, "used": True, "reason": "", "weight": 1.0},
            {"name": "b", "score": 0.1, "used": False, "reason": 'it\'s <far>; 100% & "off"', "weight": 0.0},
        ],
        "doubtful_regions": [{"centre_lps_mm": centre, "volume_ml": 1.0, "disagreement": 0.5, "name": "C1"}],
    }
    diagnostic = Diagnostic(DiagnosticCode.UNSPECIFIED, f"ran {ARGUMENTS[0]} with `window_mm`")
    write_run_record(output_directory, RunRecord(ARGUMENTS[0], diagnostics=[diagnostic], results=results))
    if "--warped" in ARGUMENTS:
        shutil.copytree(output_directory, get_path_option("--warped") / "a")
    write_event(event="finished", message="", results={}, diagnostics=[])


if __name__ == "__main__":
    globals()[os.environ.get("FAKE_WORKER", "segment_by_threshold")]()
