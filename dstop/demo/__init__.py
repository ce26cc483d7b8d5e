"""A small training job to watch, and example recordings."""
