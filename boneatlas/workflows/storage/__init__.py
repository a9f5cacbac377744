"""The files and directories that the workflows store."""
