#!/usr/bin/env bash
# Runs the engine on Windows Python with the Windows wheels of its dependencies, under Wine.
#
#   tools/run_under_wine.sh [PYTEST_ARGUMENT...]        run the engine's tests
#   tools/run_under_wine.sh --smoke                     run the file tests, then write and overwrite a result
#   tools/run_under_wine.sh --python [ARGUMENT...]      run python.exe, as in: --python -m boneatlas demo
#
# Requires x86-64 Linux, with wine, micromamba and uv on PATH. Relative paths start at the repository root.
# The environment is built in BONEATLAS_WINE_DIRECTORY (default: build/wine), and is rebuilt when
# pyproject.toml or this script changes.
set -euo pipefail
cd "$(dirname "$0")/.."

python_version=3.12 # The version that Slicer ships.
wine_directory=$(realpath -m "${BONEATLAS_WINE_DIRECTORY:-build/wine}")
python_directory=$wine_directory/windows-python
checksum_file=$wine_directory/inputs.sha256

export WINEPREFIX=$wine_directory/wine-prefix WINEDEBUG=-all
# numpy needs Microsoft's C runtime. The other overrides disable Mono, Gecko and desktop menu entries.
export WINEDLLOVERRIDES="ucrtbase=n,b;mscoree=;mshtml=;winemenubuilder.exe="
export LC_ALL=C.UTF-8 # Wine decodes Linux file names with the locale's encoding.
# Wine maps the drive Z: to the Linux root directory.
export WINEPATH="Z:$python_directory;Z:$python_directory/Library/bin"
export PYTHONPATH="Z:$PWD" PYTHONPYCACHEPREFIX="Z:$wine_directory/bytecode"
export NUMBA_CACHE_DIR="Z:$wine_directory/numba-cache"
unset PYTHONDONTWRITEBYTECODE PYTHONHOME DISPLAY WAYLAND_DISPLAY

compute_checksum() {
    cat pyproject.toml tools/run_under_wine.sh | sha256sum
}

build_environment() {
    rm -rf "$checksum_file" "$python_directory" "$WINEPREFIX"
    micromamba create --quiet --yes --no-pyc --prefix "$python_directory" --platform win-64 \
        --override-channels --channel conda-forge "python=$python_version"
    rm "$python_directory/DLLs/_wmi.pyd" # It calls a function that Wine 8 lacks.
    uv pip install --quiet --target "$python_directory/Lib/site-packages" --only-binary :all: \
        --python-platform x86_64-pc-windows-msvc --python-version "$python_version" \
        --requirements pyproject.toml --extra dask hypothesis pytest pytest-xdist
    cat >"$python_directory/Lib/site-packages/wine.pth" <<'END'
# Wine 8 lacks CopyFile2, without which shutil copies by reading and writing.
import _winapi; del _winapi.CopyFile2
# Dask loops until it sees the 1/64 s resolution of Windows' clock, and Wine's clock is finer.
import time; time.time = lambda get_time=time.time: int(get_time() * 64) / 64
END
    wine winecfg -v win10 </dev/null
    compute_checksum >"$checksum_file"
}

# Python under Wine needs valid standard handles, which a closed stdin or a redirection to a file is not.
run_python() {
    wine "$python_directory/python.exe" "$@" </dev/null 2>&1 | cat
}

run_pytest() {
    run_python -m pytest --numprocesses=0 -p no:cacheprovider "$@"
}

run_smoke_job() {
    local directory="$wine_directory/smoke é"
    local segment=(-m boneatlas segment "Z:$directory/cases/phantom_000/mr.nii.gz" --exclude phantom_000
        --atlases "Z:$directory/cases" --out "Z:$directory/result")
    export BONEATLAS_CACHE="Z:$directory/cache"
    rm -rf "$directory"
    run_python -m boneatlas phantoms --count 3 --spacing 4 --out "Z:$directory/cases"
    run_python "${segment[@]}"
    run_python "${segment[@]}" --method vote --overwrite
    grep --quiet '"method": "vote"' "$directory/result/run.json"
}

stop_wineserver() {
    wineserver --kill || true # It fails when the server has already exited.
    wineserver --wait
}

mkdir -p "$wine_directory"
# Runs that share a prefix share its wineserver, which the first to finish would stop.
exec 9>"$wine_directory/lock"
flock 9
trap stop_wineserver EXIT
[[ -f $checksum_file && $(<"$checksum_file") == "$(compute_checksum)" ]] || build_environment

case "${1:-}" in
--smoke)
    run_pytest Testing/tests/common/test_outputs.py Testing/tests/portability
    run_smoke_job
    ;;
--python)
    run_python "${@:2}"
    ;;
*)
    run_pytest "$@"
    ;;
esac
