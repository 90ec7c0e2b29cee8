"""The picture across devices and releases: the report, scores, the matrix, curves and noise."""
