"""A library of atlases, which loads each atlas only when it is needed."""

from collections.abc import Collection, Iterable, Iterator
from pathlib import Path
from typing import Self

from boneatlas.common.errors import InputError
from boneatlas.common.files.paths import fold_name, get_name_key
from boneatlas.common.files.records import RUN_RECORD_FILE
from boneatlas.common.files.tables import NAMES_FILE
from boneatlas.core.grid import Grid
from boneatlas.datasets.atlas import Atlas, Modality
from boneatlas.datasets.cases import Case, exclude_names, find_cases
from boneatlas.datasets.sources import AtlasSource, CaseSource, MemorySource
from boneatlas.io.file_names import is_hidden


class AtlasLibrary:
    """Atlases sorted by name. Each loads when it is accessed, so the library need not fit in memory.

    Create a library with `from_directory` or `from_atlases`. `library[name]` loads one `Atlas`, iterating
    loads one at a time, and `len(library)` counts them. The library keeps no atlas that it has loaded.

    Attributes:
        sources: The objects that the atlases load from, sorted by name.
        directory: The directory of cases, or None if the library does not come from one.
    """

    def __init__(self, sources: Iterable[AtlasSource], directory: Path | None = None) -> None:
        self.sources = tuple(sorted(sources, key=lambda source: source.name))
        self.directory = directory

    @classmethod
    def from_directory(cls, directory: Path | str) -> Self:
        """List the cases in a directory, without reading their images.

        Args:
            directory: A directory with one subdirectory per case. A case has `labels`, a `ct` or both, and
                optionally an `mr` and a `mask`. Without `labels`, its bone is that of the thresholded CT.

        Returns:
            The library. An invalid case raises its error only when it is used, so it can be excluded.

        Raises:
            InputError: `directory` holds no cases, or two cases have the same name.
        """
        return cls(map(CaseSource, find_cases(directory, keep_invalid=True)), Path(directory))

    @classmethod
    def from_atlases(cls, atlases: Iterable[Atlas]) -> Self:
        """Create a library of atlases that are in memory.

        Args:
            atlases: The atlases, in any order. Their arrays are not copied.

        Returns:
            The library.

        Raises:
            InputError: An item is not an `Atlas`, two atlases have the same name, or a name cannot be that
                of a case directory.
        """
        source_by_key: dict[str, AtlasSource] = {}
        for atlas in atlases:
            if not isinstance(atlas, Atlas):
                raise InputError(
                    f"`atlases` contains a {type(atlas).__name__}. "
                    "Give a directory of cases, an AtlasLibrary, or a sequence of Atlas objects."
                )
            _check_atlas_name(atlas.name)
            if get_name_key(atlas.name) in source_by_key:
                raise InputError(f"Two atlases have the same name, {atlas.name}. Rename one.")
            source_by_key[get_name_key(atlas.name)] = MemorySource(atlas)
        return cls(source_by_key.values())

    @classmethod
    def from_cases(cls, cases: Iterable[Case]) -> Self:
        """Create a library of case directories that are already listed.

        Args:
            cases: Cases that `boneatlas.datasets.cases.find_cases` returned.

        Returns:
            The library.
        """
        return cls(map(CaseSource, cases))

    @property
    def names(self) -> list[str]:
        """The sorted names of the atlases."""
        return [source.name for source in self.sources]

    def __len__(self) -> int:
        return len(self.sources)

    def __iter__(self) -> Iterator[Atlas]:
        return (source.load_atlas() for source in self.sources)

    def __contains__(self, name: object) -> bool:
        return name in self.names

    def __getitem__(self, name: str) -> Atlas:
        return {source.name: source for source in self.sources}[name].load_atlas()

    def exclude_atlases(self, names: Collection[str]) -> Self:
        """Return a library without some of the atlases.

        Args:
            names: The names of the atlases to omit.

        Returns:
            A new library with the other atlases.

        Raises:
            InputError: One of `names` is not in the library.
        """
        included_names = exclude_names(self.names, names, str(self.directory or "The atlas library"))
        return type(self)(
            [source for source in self.sources if source.name in included_names], self.directory
        )

    def check_headers(self, required_modalities: Collection[Modality] = ()) -> list[Grid]:
        """Check every atlas as far as is possible without reading voxels.

        Args:
            required_modalities: The images that every atlas must have. By default it needs none.

        Returns:
            The grid of every volume of every atlas.

        Raises:
            InputError: The library is empty, or has invalid atlases. The message lists every error.
        """
        if not self.sources:
            raise InputError("No atlas is left in the library. Add cases, or exclude fewer.")
        reports = [source.inspect_headers(required_modalities) for source in self.sources]
        errors = list(dict.fromkeys(error for report in reports for error in report.errors))
        if len(errors) == 1:
            raise InputError(errors[0])
        if errors:
            heading = f"The atlas library has {len(errors)} errors. Fix them, or omit cases with `exclude`."
            raise InputError("\n".join([heading, *(f"- {error}" for error in errors)]))
        return [grid for report in reports for grid in report.grids]


type LibrarySource = AtlasLibrary | Iterable[Atlas] | Path | str
"""A library, its atlases, or its directory."""


def open_library(atlases: LibrarySource, exclude: Collection[str] = ()) -> AtlasLibrary:
    """Return `atlases` as a library, without the atlases that `exclude` names."""
    if isinstance(atlases, Path | str):
        atlases = AtlasLibrary.from_directory(atlases)
    elif not isinstance(atlases, AtlasLibrary):
        atlases = AtlasLibrary.from_atlases(atlases)
    return atlases.exclude_atlases(exclude)


def _check_atlas_name(name: str) -> None:
    """Reject a name that a directory of warped atlases could not store, or would not list as a case."""
    if (
        not isinstance(name, str)
        or not name
        or is_hidden(name)
        or set(name) & set("/\\:\0")
        or fold_name(name) in (NAMES_FILE, RUN_RECORD_FILE)
    ):
        raise InputError(
            f"{name!r} cannot be the name of an atlas, which is also the name of its case directory. "
            "Give a name such as case01, without slashes, colons or a leading dot."
        )
