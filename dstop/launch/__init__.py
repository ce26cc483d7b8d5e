"""Starting a trainer so that all of its output is seen, and so that it outlives dstop."""
