"""Reading NVIDIA GPUs.

Drivers hang and crash, so only `watcher` and `process` run in dstop itself. The rest runs in a helper process, and
keeps it small by importing neither `typing` (half a MiB) nor the records: its messages are dicts with their fields.
"""
