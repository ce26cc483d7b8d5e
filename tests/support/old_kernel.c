/* Preloaded into dstop, this hides what kernel 4.4 lacks: PSI, the oom_kill counters, smaps_rollup, pidfds,
   RssAnon and its kin, the lists of children, and a process connector that is open to all. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <stdarg.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

enum { PIDFD_OPEN = 434, PIDFD_GET_INFO = 0xFF0B, NETLINK_CONNECTOR = 11 };

#define REAL(name) ({ static void *real; if (!real) real = dlsym(RTLD_NEXT, #name); (long (*)(long, ...))real; })

static int ends_with(const char *path, const char *end) {
    size_t length = strlen(path), count = strlen(end);
    return length >= count && strcmp(path + length - count, end) == 0;
}

static int is_hidden(const char *path) {
    int hidden = strncmp(path, "/proc/pressure", 14) == 0 || ends_with(path, ".pressure") ||
                 ends_with(path, "/smaps_rollup") || (strncmp(path, "/proc/", 6) == 0 && ends_with(path, "/children"));
    if (hidden) errno = ENOENT;
    return hidden;
}

/* Renaming a line hides it and keeps the offsets. */
static long disguise(int descriptor, char *text, long length) {
    static const char *const names[] = {"\noom_kill ", "\nRssAnon:", "\nRssFile:", "\nRssShmem:"};
    for (size_t index = 0; length > 0 && index < sizeof names / sizeof *names; index++) {
        char *found = memmem(text, length, names[index], strlen(names[index]));
        /* The kernel's own files have no size; a log or a source file is left alone. */
        struct stat file;
        if (found && fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode) && file.st_size == 0) found[1] = '_';
    }
    return length;
}

#define FORWARD_OPEN(name, ...)                           \
    va_list more;                                         \
    va_start(more, flags);                                \
    int mode = va_arg(more, int);                         \
    va_end(more);                                         \
    return is_hidden(path) ? -1 : REAL(name)(__VA_ARGS__, flags, mode)

int open(const char *path, int flags, ...) { FORWARD_OPEN(open, (long)path); }
int open64(const char *path, int flags, ...) { FORWARD_OPEN(open64, (long)path); }
int openat(int folder, const char *path, int flags, ...) { FORWARD_OPEN(openat, folder, path); }
int openat64(int folder, const char *path, int flags, ...) { FORWARD_OPEN(openat64, folder, path); }

long read(int descriptor, void *text, size_t size) {
    return disguise(descriptor, text, REAL(read)(descriptor, text, size));
}

long pread64(int descriptor, void *text, size_t size, long offset) {
    return disguise(descriptor, text, REAL(pread64)(descriptor, text, size, offset));
}

long pread(int descriptor, void *text, size_t size, long offset) { return pread64(descriptor, text, size, offset); }

int socket(int family, int type, int protocol) {
    if (family != AF_NETLINK || protocol != NETLINK_CONNECTOR) return REAL(socket)(family, type, protocol);
    errno = EPERM;
    return -1;
}

long syscall(long number, long a, long b, long c, long d, long e, long f) {
    if (number != PIDFD_OPEN || KEEP_PIDFDS) return REAL(syscall)(number, a, b, c, d, e, f);
    errno = ENOSYS;
    return -1;
}

int ioctl(int descriptor, unsigned long request, void *argument) {
    if ((request & 0xFFFF) != PIDFD_GET_INFO) return REAL(ioctl)(descriptor, request, argument);
    errno = ENOTTY;
    return -1;
}
