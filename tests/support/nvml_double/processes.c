/* Process lists and per-process utilisation, with each driver's entry size and its view of pid namespaces. */
#include "driver.h"

#include <string.h>
#include <sys/stat.h>
#include <sys/time.h>

/* What a caller inside a container gets. */
static const int LISTS_INNER_PIDS = DRIVER >= 535113, LOSES_MEMORY = DRIVER < 565000;
static const int SAMPLES_INNER_PIDS = DRIVER >= 570000;
static const unsigned RING_SIZE = DRIVER < 535000 ? 100 : 72;

typedef struct { unsigned pid; uint64_t memory; unsigned instance, compute_instance; uint64_t protected; } Entry;
typedef struct { unsigned pid; uint64_t time; unsigned sm, memory, encoder, decoder; } Sample;

/* 0 on the host. */
static unsigned long callers_container(void) {
    static unsigned long namespace;
    struct stat status;
    if (!namespace && !stat("/proc/self/ns/pid", &status)) namespace = status.st_ino;
    return namespace == scenario.host_namespace ? 0 : namespace;
}

static uint64_t memory_of_host_pid(const Card *card, unsigned pid) {
    for (int i = 0; i < card->process_count; i++)
        if (card->processes[i].host_pid == pid) return card->processes[i].memory;
    return 0;
}

static int list(const Handle *handle, char kind, unsigned *count, char *out, unsigned entry_size) {
    static int calls;
    const Card *card = &scenario.cards[handle->index];
    if (card->mig && handle->mig_slot == WHOLE_CARD) return NO_PERMISSION;
    unsigned long container = LISTS_INNER_PIDS ? callers_container() : 0;
    unsigned capacity = out ? *count : 0, found = 0;
    for (int i = 0; i < card->process_count && !scenario.empty_list; i++) {
        const Process *process = &card->processes[i];
        if (process->kind != kind || (card->mig && process->mig_slot != handle->mig_slot)) continue;
        if (container && process->namespace != container) continue;
        Entry entry = {container ? process->inner_pid : process->host_pid, process->memory, handle->mig_slot, -1, 0};
        if (card->mig) entry.compute_instance = 0;
        if (container && LOSES_MEMORY) entry.memory = memory_of_host_pid(card, entry.pid);
        if (scenario.wsl) entry.memory = -1;
        if (found < capacity) memcpy(out + found * entry_size, &entry, entry_size);
        found++;
    }
    *count = found;
    if (found <= capacity) return SUCCESS;
    /* Every other refusal asks for too little, as when processes start between two calls. */
    if (scenario.growing_list && calls++ % 2 == 0) *count = capacity + 1;
    return INSUFFICIENT_SIZE;
}

#define LIST(name, kind, entry_size)                                      \
    int nvmlDeviceGet##name(Handle *handle, unsigned *count, char *out) { \
        ENTER_CARD(handle);                                               \
        return list(handle, kind, count, out, entry_size);                \
    }

LIST(ComputeRunningProcesses, 'C', 16)
LIST(GraphicsRunningProcesses, 'G', 16)
#if DRIVER >= 450066
LIST(ComputeRunningProcesses_v2, 'C', 24)
LIST(GraphicsRunningProcesses_v2, 'G', 24)
#endif
#if DRIVER >= 470000
LIST(MPSComputeRunningProcesses_v2, 'M', 24)
#endif
#if DRIVER >= 510000 && DRIVER != 535098
#define V3_SIZE (DRIVER >= 535000 && DRIVER < 535098 ? 32 : 24)
LIST(ComputeRunningProcesses_v3, 'C', V3_SIZE)
LIST(GraphicsRunningProcesses_v3, 'G', V3_SIZE)
LIST(MPSComputeRunningProcesses_v3, 'M', V3_SIZE)
#endif

/* SUCCESS with the count untouched, and a buffer that was barely written. */
static int write_junk(Sample *out, const Card *card, uint64_t now) {
    unsigned pid = card->process_count ? card->processes[0].host_pid : 1;
    out[0] = (Sample){pid, now, 37100};
    out[1] = (Sample){pid, 200000000000000, 3};
    out[2] = (Sample){pid, now + 3600000000, 4};
    out[3] = (Sample){0, now, 5};
    out[4] = (Sample){-1, now, 6};
    return SUCCESS;
}

int nvmlDeviceGetProcessUtilization(Handle *handle, Sample *out, unsigned *count, uint64_t last_seen) {
    ENTER_CARD(handle);
    if (card->mig || scenario.wsl) return NOT_SUPPORTED;
    if (!out || *count < RING_SIZE) {
        *count = RING_SIZE; /* whatever the load */
        return INSUFFICIENT_SIZE;
    }
    struct timeval clock;
    gettimeofday(&clock, NULL);
    uint64_t now = clock.tv_sec * 1000000ull + clock.tv_usec;
    if (scenario.junk) return write_junk(out, card, now);

    unsigned long container = SAMPLES_INNER_PIDS ? callers_container() : 0;
    unsigned found = 0;
    for (int i = 0; i < card->process_count && found < RING_SIZE && last_seen < now; i++) {
        const Process *process = &card->processes[i];
        if (!process->percent || process->kind == 'M') continue;
        unsigned pid = container && process->namespace == container ? process->inner_pid : process->host_pid;
        unsigned percent = wobbled(card, process->percent);
        out[found++] = (Sample){pid, now, percent, percent / 2};
    }
    if (!found) return NOT_FOUND;
    *count = found;
    return SUCCESS;
}
