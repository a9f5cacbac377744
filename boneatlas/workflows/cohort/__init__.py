"""Multi-atlas segmentation of many patients, which can resume."""
