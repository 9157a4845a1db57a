"""Views of a sweep's results: figures for a paper, and the explorer."""
