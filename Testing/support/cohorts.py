"""Tiny libraries for cohorts and leave-one-out studies, and a Dask cluster on the loopback interface."""

import csv
import json
import subprocess
import sys
import time
from contextlib import contextmanager
from functools import cache

import numpy as np
import pytest

from boneatlas import Volume, write_volume
from boneatlas.cli.main import main
from support.phantoms import create_neck_subject

# This box contains the skull base and the upper neck.
CROP_BOX = np.s_[38:72, 22:68, 46:80]
TIMEOUT_SECONDS = 240


@cache
def create_case_images(seed):
    subject = create_neck_subject(seed)
    volumes = {"mr": subject.mr, "ct": subject.ct, "pet": subject.pet()}
    return {role: volume.cropped(CROP_BOX) for role, volume in volumes.items()}


def write_case(directory, **volumes):
    directory.mkdir(parents=True, exist_ok=True)
    for role, volume in volumes.items():
        write_volume(volume, directory / f"{role}.nii.gz")


def write_library(directory, count=4):
    for seed in range(count):
        write_case(directory / f"case{seed}", **create_case_images(seed))
    return directory


def create_noise_like(volume):
    return Volume(np.random.default_rng(0).uniform(0, 1000, volume.grid.shape).astype("f4"), volume.grid)


def run_command(*arguments):
    return main(list(map(str, arguments)))


def read_rows(path):
    """Read a CSV file without its timings, which differ between runs."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = [row for row in csv.DictReader(file) if row.get("measure") != "seconds"]
    return [{key: value for key, value in row.items() if key != "seconds"} for row in rows]


def read_tables(directory):
    return {path.name: read_rows(path) for path in directory.glob("*.csv")}


def wait_until(condition):
    deadline = time.monotonic() + TIMEOUT_SECONDS
    while not (value := condition()):
        if time.monotonic() > deadline:
            pytest.fail(f"The condition was not met within {TIMEOUT_SECONDS} seconds.")
        time.sleep(0.01)
    return value


@contextmanager
def start_process(*arguments):
    with subprocess.Popen([sys.executable, *map(str, arguments)], stdout=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.kill()


LOOPBACK_OPTIONS = ("--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0")


@contextmanager
def start_scheduler(directory):
    """Yield the process and the address of a Dask scheduler that listens on the loopback interface."""
    scheduler_file = directory / "scheduler.json"
    with start_process(
        "-m", "dask", "scheduler", *LOOPBACK_OPTIONS, "--port", 0, "--scheduler-file", scheduler_file
    ) as process:
        wait_until(lambda: scheduler_file.exists() and scheduler_file.read_text().endswith("}"))
        yield process, json.loads(scheduler_file.read_text())["address"]


def start_worker(address, directory):
    options = ("--nthreads", 1, "--no-nanny", "--local-directory", directory)
    return start_process("-m", "dask", "worker", address, *LOOPBACK_OPTIONS, *options)
