"""Atlas-based bone segmentation in MR and CT.

The public names are listed in `__init__.pyi` and are imported on first use, because Slicer's own process
imports this package without the engine's libraries.
"""

import ast
from importlib import import_module
from pathlib import Path
from typing import Any

__version__ = "0.1.0"


def _read_public_modules() -> dict[str, str]:
    """Return the module that defines each public name."""
    statements = ast.parse(Path(__file__).with_suffix(".pyi").read_bytes()).body
    imports = [statement for statement in statements if isinstance(statement, ast.ImportFrom)]
    return {alias.name: str(statement.module) for statement in imports for alias in statement.names}


_MODULE_BY_NAME = _read_public_modules()
__all__ = sorted(_MODULE_BY_NAME)


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'boneatlas' has no attribute '{name}'")
    # The digests' snapshot of the sources must be taken before any of the engine's code is loaded.
    import_module("boneatlas.common.source_digest")
    return getattr(import_module(_MODULE_BY_NAME[name]), name)


def __dir__() -> list[str]:
    return ["__version__", *__all__]
