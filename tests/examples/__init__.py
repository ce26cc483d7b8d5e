"""The recordings behind `dstop demo CASE`. `python -m tests.examples [CASE ...]` writes them anew."""
