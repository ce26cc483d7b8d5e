# cython: boundscheck=False, wraparound=False, cdivision=True
"""System calls for learning how a process ended that Python lacks, or lacks when built on an old system."""

import os

from libc.errno cimport errno
from libc.stdint cimport int32_t, uint16_t, uint32_t, uint64_t
from libc.string cimport memset

cdef extern from "<unistd.h>" nogil:
    long syscall(long number, ...)

cdef extern from "<sys/ioctl.h>" nogil:
    int ioctl(int descriptor, unsigned long request, ...)

cdef extern from "<arpa/inet.h>" nogil:
    uint32_t htonl(uint32_t number)

cdef extern from "<sys/socket.h>" nogil:
    int setsockopt(int descriptor, int level, int option, const void *value, unsigned size)
    enum: SOL_SOCKET, SO_ATTACH_FILTER

cdef extern from "<linux/filter.h>":
    struct sock_filter:
        uint16_t code
        unsigned char jt, jf
        uint32_t k
    struct sock_fprog:
        uint16_t len
        sock_filter *filter
    enum: BPF_LD, BPF_W, BPF_ABS, BPF_JMP, BPF_JEQ, BPF_K, BPF_X, BPF_MISC, BPF_TAX, BPF_RET

cdef extern from * nogil:
    """
    #include <unistd.h>
    static __attribute__((noinline)) int vfork_and_exit(int code) {
        int pid = vfork();
        if (pid == 0) _exit(code);
        return pid;
    }
    """
    int vfork_and_exit(int code)

# Written out, since the headers of the build machine may be older than the kernel.
cdef enum:
    SYS_PIDFD_OPEN = 434
    PIDFD_INFO_EXIT = 8
cdef unsigned long PIDFD_GET_INFO = 0xC040FF0B
cdef uint32_t PROC_EVENT_EXIT = 0x80000000

cdef struct PidfdInfo:
    uint64_t mask
    uint32_t unused[13]
    int32_t exit_status

# Offsets in a message of the process connector.
EVENT_AT, THREAD_AT, PROCESS_AT, STATUS_AT = 36, 52, 56, 60


def open_pidfd(int pid):
    cdef long descriptor = syscall(SYS_PIDFD_OPEN, <long>pid, <long>0)
    return None if descriptor < 0 else descriptor


def pidfd_status(int pidfd):
    cdef PidfdInfo info
    memset(&info, 0, sizeof(info))
    info.mask = PIDFD_INFO_EXIT
    if ioctl(pidfd, PIDFD_GET_INFO, &info) < 0 or not info.mask & PIDFD_INFO_EXIT:
        return None
    return info.exit_status


def pass_only_exits(int socket):
    cdef sock_filter steps[8]
    steps[0] = sock_filter(BPF_LD | BPF_W | BPF_ABS, 0, 0, EVENT_AT)
    steps[1] = sock_filter(BPF_JMP | BPF_JEQ | BPF_K, 0, 5, htonl(PROC_EVENT_EXIT))
    steps[2] = sock_filter(BPF_LD | BPF_W | BPF_ABS, 0, 0, THREAD_AT)
    steps[3] = sock_filter(BPF_MISC | BPF_TAX, 0, 0, 0)
    steps[4] = sock_filter(BPF_LD | BPF_W | BPF_ABS, 0, 0, PROCESS_AT)
    steps[5] = sock_filter(BPF_JMP | BPF_JEQ | BPF_X, 0, 1, 0)
    steps[6] = sock_filter(BPF_RET | BPF_K, 0, 0, 0xFFFF)  # pass
    steps[7] = sock_filter(BPF_RET | BPF_K, 0, 0, 0)       # drop
    cdef sock_fprog program
    program.len = 8
    program.filter = &steps[0]
    if setsockopt(socket, SOL_SOCKET, SO_ATTACH_FILTER, &program, sizeof(program)) < 0:
        raise_errno(errno)


def start_exiting_child(int code):
    cdef int pid = vfork_and_exit(code)
    if pid < 0:
        raise_errno(errno)
    return pid


cdef raise_errno(int number):
    raise OSError(number, os.strerror(number))
