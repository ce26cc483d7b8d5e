"""Reading NVIDIA GPUs.

Drivers hang and crash, so only `watcher` runs in dstop's own process. The other modules run in a helper process, and
keep it small by importing nothing of dstop but each other and the extension. Its messages are plain dicts with the
fields of the records.
"""
