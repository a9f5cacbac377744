"""File extensions, and the listing of the files that a user put in a directory."""

from pathlib import Path

from boneatlas.common.files.paths import sort_paths

SYSTEM_ENTRY_NAMES = (
    "$recycle.bin",
    "@eadir",
    "__macosx",
    "desktop.ini",
    "lost+found",
    "system volume information",
    "thumbs.db",
)
SEGMENTATION_EXTENSIONS = (".seg.nrrd", ".seg.nhdr")


def split_extension(path: Path) -> tuple[str, str]:
    """Return the stem and the lower-case extension, which for `MR.NII.GZ` are `MR` and `.nii.gz`."""
    suffix_count = 2 if path.name.lower().endswith((".gz", *SEGMENTATION_EXTENSIONS)) else 1
    extension = "".join(path.suffixes[-suffix_count:])
    return path.name.removesuffix(extension), extension.lower()


def find_file_ignoring_case(path: Path) -> Path | None:
    """Return the file `path` if it exists with its name in lower case, in upper case or capitalized."""
    stems = (path.stem, path.stem.capitalize(), path.stem.upper())
    names = (stem + suffix for stem in stems for suffix in (path.suffix, path.suffix.upper()))
    return next((file for file in map(path.with_name, names) if file.is_file()), None)


def is_hidden(name: str) -> bool:
    """Return whether an entry is hidden, or is one that an operating system or a file server creates."""
    return name.startswith(".") or name.lower() in SYSTEM_ENTRY_NAMES


def list_visible_files(path: Path) -> list[Path]:
    """Return the sorted files below the directory `path` that are not hidden, or `[path]` for a file."""
    if not path.is_dir():
        return [path]
    entries = (entry for entry in path.rglob("*") if not any(map(is_hidden, entry.relative_to(path).parts)))
    return sort_paths(entry for entry in entries if entry.is_file())
