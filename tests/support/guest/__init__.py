"""A throw-away QEMU guest on a real kernel, for faults that must never be staged on the host."""
