/* A simulated libnvidia-ml.so.1. Each build is one driver, -DDRIVER=535054 for 535.54, and lacks what that lacked. */
#include "scenario.h"

enum {
    SUCCESS = 0, UNINITIALIZED = 1, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, NO_PERMISSION = 4, NOT_FOUND = 6,
    INSUFFICIENT_SIZE = 7, VERSION_MISMATCH = 25,
};
enum { MIG_SLOTS = 7, WHOLE_CARD = -1 };

typedef struct {
    int index, mig_slot;
} Handle;

#pragma GCC visibility push(hidden)
int enter(const char *function, const Handle *handle);
int wobbled(const Card *card, int percent);
#pragma GCC visibility pop

/* Every call starts here: it may be slow, fail, hang or crash. */
#define ENTER(handle)                      \
    int fault = enter(__func__, (handle)); \
    if (fault) return fault
#define ENTER_CARD(handle)                  \
    if (!(handle)) return INVALID_ARGUMENT; \
    ENTER(handle);                          \
    const Card *card __attribute__((unused)) = &scenario.cards[(handle)->index]
