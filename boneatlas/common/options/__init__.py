"""The choices and settings that the commands, the Python API and the Slicer panels share."""
