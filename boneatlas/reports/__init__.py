"""Self-contained HTML reports with slices and charts."""
