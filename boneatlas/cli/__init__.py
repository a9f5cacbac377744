"""The `boneatlas` command."""
