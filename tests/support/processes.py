"""Other processes, seen from a test."""

import socket

import psutil


def has_ended(process):
    """For a pid or a psutil.Process. An orphan stays a zombie where pid 1 reaps nothing."""
    try:
        process = psutil.Process(process) if isinstance(process, int) else process
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
