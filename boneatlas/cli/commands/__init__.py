"""The commands. Each module defines `add_arguments(parser)` and `run_command(arguments, progress)`.

A module's docstring is the command's description, and its first line is the summary in the list of
commands. `run_command` imports its workflow lazily, so that `--help` and the other commands do not load it.
"""
