"""The other files that belong to an image whose header and voxels are stored separately."""

import re
import sys
from pathlib import Path

from boneatlas.common.files.paths import sort_paths
from boneatlas.io.file_names import split_extension
from boneatlas.io.formats import find_image_format

TEXT_HEADER_SUFFIXES = (".mha", ".mhd", ".nhdr", ".nrrd")
MAX_HEADER_BYTES = 1 << 20
_DATA_FILE_FIELD = re.compile(
    r"^[ \t]*(?:data ?file:|ElementDataFile[ \t]*[=:])(.*)", re.MULTILINE | re.IGNORECASE
)
# A numbered series, such as `slice%03d.raw 1 40 1`. The groups are the text before and after the number.
_NUMBERED_SERIES = re.compile(r"(.*)%\d*d(.*?)(?:\s+-?\d+)*")


def list_companion_files(path: Path) -> list[Path]:
    """Return the existing files, other than `path`, that are read with the image `path`.

    These are the other half of a NIfTI pair, or the data files that an NRRD or MetaImage header names.
    """
    image_format = find_image_format(path)
    if image_format is None or not path.is_file():
        return []
    if image_format.data_extensions:
        stem, extensions = split_extension(path)[0], image_format.extensions + image_format.data_extensions
        names = {(stem, extension) for extension in extensions}
        files = [entry for entry in path.parent.iterdir() if split_extension(entry) in names]
    else:
        files = _read_data_paths(path) if path.suffix.lower() in TEXT_HEADER_SUFFIXES else []
    return sort_paths(file for file in files if file != path and file.is_file())


def _read_data_paths(header_path: Path) -> list[Path]:
    """Return the paths that the data file field names: one file, a list, or a numbered series."""
    with header_path.open("rb") as file:
        content = file.read(MAX_HEADER_BYTES)
    if content.startswith(b"NRRD"):
        content = re.split(rb"\n\r?\n", content, maxsplit=1)[0]
    header = content.decode(sys.getfilesystemencoding(), "surrogateescape")
    field = _DATA_FILE_FIELD.search(header)
    if not field or (value := field[1].strip()).upper() == "LOCAL":
        return []
    if value.split()[:1] == ["LIST"]:
        return [header_path.parent / line.strip() for line in header[field.end() :].splitlines()]
    # ITK also looks for a compressed copy of a MetaImage's data file.
    paths = [header_path.parent / (value + suffix) for suffix in ("", ".gz", ".Z")]
    if series := _NUMBERED_SERIES.fullmatch(value):
        template = header_path.parent / f"{series[1]}*"
        pattern = re.compile(rf"{re.escape(template.name[:-1])} *-?\d+{re.escape(series[2])}")
        paths += [entry for entry in template.parent.glob("*") if pattern.fullmatch(entry.name)]
    return paths
