"""Digests of the package's own source, which key the caches so that an upgrade cannot serve stale entries.

A digest covers a module and every module of the package that it imports, directly or not.

The sources are read when this module is imported, so that a digest describes the code that is loaded. If one
of them changes on disk afterwards, a lazy import may load the new version beside the old ones. The digest is
then unique to the process, so that its results are never stored under the key of either version.
"""

import hashlib
import io
import os
import re
import tokenize
from collections.abc import Callable, Iterator
from functools import cache
from pathlib import Path
from typing import NamedTuple

PACKAGE_DIRECTORY = Path(__file__).parents[1]

# The lint rules allow only absolute imports, one statement to a line.
_IMPORT_PATTERN = re.compile(
    r"^ *(?:from (boneatlas[\w.]*) import (\([^)]*\)|.*)|import (boneatlas[\w.]*))", re.MULTILINE
)
# A registry names its entries as "module:member", and imports them on first use.
_ENTRY_POINT_PATTERN = re.compile(r'"(boneatlas[\w.]*):\w+"')
_STATEMENT_BOUNDARIES = (tokenize.NEWLINE, tokenize.INDENT, tokenize.DEDENT)
# The digest of code that may be a mixture of two versions. No other process has it.
_PROCESS_DIGEST = os.urandom(32).hex()


class _SourceFile(NamedTuple):
    path: Path
    modified_ns: int
    contents: bytes

    def has_changed(self) -> bool:
        """Return whether the file was edited or deleted after it was read."""
        try:
            is_modified = self.path.stat().st_mtime_ns != self.modified_ns
            return is_modified and self.path.read_bytes() != self.contents
        except OSError:
            return True


def compute_source_digest(module: str) -> str:
    """Return a digest that changes with any edit of `module` or its dependencies."""
    return _compute_digest(module, _hash_sources)


def compute_code_digest(module: str) -> str:
    """Return a digest of `module` and its dependencies that ignores comments, docstrings and blank lines.

    It tokenizes the sources, which takes tens of milliseconds longer than `compute_source_digest`.
    """
    return _compute_digest(module, _hash_code)


def compute_package_digest() -> str:
    """Return the code digest of every module in the package."""
    modules = tuple(sorted(_snapshot_sources()))
    return _PROCESS_DIGEST if _has_any_changed(modules) else _hash_code(modules)


def find_dependencies(module: str) -> list[str]:
    """Return the sorted names of `module` and of the package's modules that it imports, directly or not."""
    visited, pending = set(), [module]
    while pending:
        name = pending.pop()
        if name not in visited:
            visited.add(name)
            pending += _find_imports(name)
    return sorted(visited)


@cache
def _find_imports(module: str) -> list[str]:
    names = [
        name for name in _ENTRY_POINT_PATTERN.findall(_read_source(module)) if name in _snapshot_sources()
    ]
    for parent, members, imported in _IMPORT_PATTERN.findall(_read_source(module)):
        submodules = (f"{parent}.{member}" for member in re.findall(r"\w+", members))
        names += [parent or imported, *(name for name in submodules if name in _snapshot_sources())]
    return names


@cache
def _snapshot_sources() -> dict[str, _SourceFile]:
    """Return the source file of each module of the package, as it was at the first call."""
    files = {}
    for directory, subdirectories, file_names in PACKAGE_DIRECTORY.walk():
        subdirectories[:] = [name for name in subdirectories if name != "__pycache__"]
        package = ".".join(directory.parts[len(PACKAGE_DIRECTORY.parts) - 1 :])
        for name in file_names:
            stem = name.removesuffix(".py")
            if stem != name and stem.isidentifier():  # macOS copies `._name.py` files to other disks.
                path = directory / name
                module = f"{package}.{stem}".removesuffix(".__init__")
                files[module] = _SourceFile(path, path.stat().st_mtime_ns, path.read_bytes())
    return files


@cache
def _read_source(module: str) -> str:
    return _snapshot_sources()[module].contents.decode().replace("\r\n", "\n")


def _compute_digest(module: str, hash_modules: Callable[[tuple[str, ...]], str]) -> str:
    if module not in _snapshot_sources():  # An upgrade has added it.
        return _PROCESS_DIGEST
    modules = tuple(find_dependencies(module))
    return _PROCESS_DIGEST if _has_any_changed(modules) else hash_modules(modules)


def _has_any_changed(modules: tuple[str, ...]) -> bool:
    return any(_snapshot_sources()[name].has_changed() for name in modules)


@cache
def _hash_sources(modules: tuple[str, ...]) -> str:
    return hashlib.sha256("\0".join(map(_read_source, modules)).encode()).hexdigest()


def _hash_code(modules: tuple[str, ...]) -> str:
    tokens = [token for name in modules for token in _read_code_tokens(name)]
    return hashlib.sha256("\0".join(tokens).encode()).hexdigest()


@cache
def _read_code_tokens(module: str) -> tuple[str, ...]:
    return tuple(_tokenize_code(_read_source(module)))


def _tokenize_code(source: str) -> Iterator[str]:
    """Yield the tokens of each statement that is more than a string literal, with its indentation level."""
    statement: list[tokenize.TokenInfo] = []
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        if token.type in _STATEMENT_BOUNDARIES:
            if any(part.type != tokenize.STRING for part in statement):
                yield " ".join(part.string for part in statement)
            if token.type != tokenize.NEWLINE:
                yield tokenize.tok_name[token.type]
            statement = []
        elif token.type not in (tokenize.COMMENT, tokenize.NL):
            statement.append(token)


_snapshot_sources()
