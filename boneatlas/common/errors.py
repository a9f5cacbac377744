"""The exceptions that users are meant to see. Any other exception is a bug.

A message names the file, the cause and the remedy. It is shown in Python, in Slicer and on the command
line, so it never names a flag: it names an option by its Python keyword in backticks, such as `overwrite`,
and the command line shows the corresponding flag.
"""


class BoneAtlasError(Exception):
    """The base class of every error that has a cause the user can fix."""


class InputError(BoneAtlasError):
    """An image, a library, a table or the value of an option cannot be used."""


class CorruptFileError(InputError):
    """A file is truncated or damaged."""


class OrientationError(InputError):
    """An image matches the atlas only when it is rotated by 180 degrees, so its header is probably wrong."""


class RegistrationError(BoneAtlasError):
    """The inputs are valid, but the atlases could not be registered to the image or disagree entirely."""


class OutputError(BoneAtlasError):
    """A result or a cache entry cannot be written, or writing it would replace something."""


class ResourceError(BoneAtlasError):
    """The job lacks memory, a package, a worker process or a Dask cluster."""
