# cython: boundscheck=False, wraparound=False, cdivision=True
"""Context switches and time spent waiting for a core, which the kernel shows only thread by thread."""

import os

from libc.stdint cimport int64_t
from libc.stdio cimport snprintf
from libc.stdlib cimport bsearch, free, qsort, realloc
from procfile cimport (
    ABSENT, AT_FDCWD, PATH_SIZE, Text, known, number_after, open_below, read_once, release, take_number,
)

cdef extern from "<dirent.h>" nogil:
    ctypedef struct DIR
    struct dirent:
        char *d_name
    DIR *fdopendir(int descriptor)
    dirent *readdir(DIR *listing)
    int closedir(DIR *listing)

cdef struct Thread:
    int64_t id, turns, wait_ns, voluntary, involuntary

cdef struct Table:
    Thread *threads
    size_t count, capacity


cdef class Threads:
    cdef int folder
    cdef Text text
    cdef Table last, next  # `last` is sorted by id
    cdef int64_t voluntary, involuntary, wait_ns

    def __cinit__(self, str proc="/proc"):
        self.folder = ABSENT
        self.folder = open_below(AT_FDCWD, os.fsencode(proc))

    def __dealloc__(self):
        release(&self.folder)
        free(self.text.data)
        free(self.last.threads)
        free(self.next.threads)

    def close(self):
        release(&self.folder)

    def measure(self, pids):
        cdef int pid
        self.voluntary = self.involuntary = self.wait_ns = ABSENT
        self.next.count = 0
        for pid in pids:
            with nogil:
                self.read_process(pid)
        if self.next.count:
            qsort(self.next.threads, self.next.count, sizeof(Thread), compare)
        self.last, self.next = self.next, self.last
        return known(self.voluntary), known(self.involuntary), None if self.wait_ns < 0 else self.wait_ns / 1e6

    cdef void read_process(self, int pid) noexcept nogil:
        cdef char path[PATH_SIZE]
        cdef dirent *entry
        cdef const char *name
        cdef int64_t thread_id
        snprintf(path, PATH_SIZE, "%d/task", pid)
        cdef int tasks = open_below(self.folder, path)
        cdef DIR *listing = fdopendir(tasks) if tasks >= 0 else NULL
        if listing == NULL:
            release(&tasks)
            return
        entry = readdir(listing)
        while entry != NULL:
            name = entry.d_name
            thread_id = take_number(&name)
            if thread_id > 0:
                self.read_thread(tasks, thread_id)
            entry = readdir(listing)
        closedir(listing)

    cdef void read_thread(self, int tasks, int64_t thread_id) noexcept nogil:
        cdef Thread before = Thread(thread_id, ABSENT, 0, 0, 0), now = before
        cdef Thread *found = NULL
        if self.last.count:
            found = <Thread *>bsearch(&now, self.last.threads, self.last.count, sizeof(Thread), compare)
        if found != NULL:
            before = found[0]

        self.read_schedstat(tasks, &now)
        if now.turns > 0 and now.turns == before.turns:  # it has not run: spare the costly file
            now.voluntary, now.involuntary = before.voluntary, before.involuntary
        else:
            self.read_status(tasks, &now)
        if min(now.voluntary, now.involuntary) < 0 or not append(&self.next, now):
            return
        add_rise(&self.voluntary, before.voluntary, now.voluntary)
        add_rise(&self.involuntary, before.involuntary, now.involuntary)
        if now.turns > 0:  # all zeros where the kernel does not keep count
            add_rise(&self.wait_ns, before.wait_ns, now.wait_ns)

    cdef void read_schedstat(self, int tasks, Thread *thread) noexcept nogil:
        cdef char path[PATH_SIZE]
        snprintf(path, PATH_SIZE, "%lld/schedstat", <long long>thread.id)
        cdef const char *at = read_once(tasks, path, &self.text)
        if at[0]:
            at += 1
            take_number(&at)
            thread.wait_ns = take_number(&at)
            thread.turns = take_number(&at)

    cdef void read_status(self, int tasks, Thread *thread) noexcept nogil:
        cdef char path[PATH_SIZE]
        snprintf(path, PATH_SIZE, "%lld/status", <long long>thread.id)
        cdef const char *content = read_once(tasks, path, &self.text)
        thread.voluntary = number_after(content, "\nvoluntary_ctxt_switches:")
        thread.involuntary = number_after(content, "\nnonvoluntary_ctxt_switches:")


cdef int compare(const void *one, const void *other) noexcept nogil:
    return ((<Thread *>one).id > (<Thread *>other).id) - ((<Thread *>one).id < (<Thread *>other).id)


cdef bint append(Table *table, Thread thread) noexcept nogil:
    cdef size_t capacity = 2 * table.capacity + 64
    cdef Thread *threads
    if table.count == table.capacity:
        threads = <Thread *>realloc(table.threads, capacity * sizeof(Thread))
        if threads == NULL:
            return False
        table.threads, table.capacity = threads, capacity
    table.threads[table.count] = thread
    table.count += 1
    return True


cdef void add_rise(int64_t *total, int64_t before, int64_t now) noexcept nogil:
    total[0] = max(total[0], 0) + max(now - before, 0)
