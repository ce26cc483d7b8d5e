"""Reading NVIDIA GPUs.

Drivers hang and crash, so only `watcher` and `process` run in dstop itself. The rest runs in a helper process, and
keeps it small by not importing the records: its messages are plain dicts with their fields.
"""
