/* NVML, as a library of its own. From reading to reading, the first stand-in GPU goes round a few
 * states. Its clock is 705 MHz in those that hold it down, and else 1410. With STANDIN_COLD
 * it is the clock of the other stand-ins instead, for any GPU. */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>

enum { SUCCESS, UNINITIALIZED, INVALID_ARGUMENT, NOT_FOUND = 6 };
enum { SM_CLOCK = 1 };

static const struct {
    unsigned long long reasons;
    unsigned mhz;
} states[] = {
    {0, 1410},   {0x4, 705}, /* the power cap */
    {0x1, 1410},             /* idle */
    {0x40, 705},             /* too hot */
    {0x2, 1410},             /* the clocks that the user chose */
};

static int users, instance; /* a MIG instance of that GPU has no clocks of its own */
static unsigned state;

int nvmlInit_v2(void);
int nvmlShutdown(void);
int nvmlDeviceGetHandleByUUID(const char *uuid, void **device);
int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(void *part, void **device);
int nvmlDeviceGetClockInfo(void *device, int type, unsigned *mhz);
int nvmlDeviceGetCurrentClocksEventReasons(void *device, unsigned long long *reasons);

int nvmlInit_v2(void) {
    users++;
    return SUCCESS;
}

int nvmlShutdown(void) {
    users--;
    return SUCCESS;
}

int nvmlDeviceGetHandleByUUID(const char *uuid, void **device) {
    if (users < 1)
        return UNINITIALIZED;
    if (strcmp(uuid, "GPU-00000000-0000-0000-0000-000000000000") == 0 || getenv("STANDIN_COLD"))
        *device = &state;
    else if (strcmp(uuid, "MIG-01000000-0000-0000-0000-000000000000") == 0)
        *device = &instance;
    else
        return NOT_FOUND;
    return SUCCESS;
}

int nvmlDeviceGetDeviceHandleFromMigDeviceHandle(void *part, void **device) {
    if (part != &instance)
        return INVALID_ARGUMENT;
    *device = &state;
    return SUCCESS;
}

static int ask_the_standins(unsigned *mhz) {
    void *module = dlopen(getenv("STEPTUNE_CUDA_MODULE"), RTLD_NOW | RTLD_NOLOAD);
    if (!module)
        return UNINITIALIZED;
    *mhz = ((unsigned (*)(void))dlsym(module, "standin_clock_mhz"))();
    dlclose(module);
    return SUCCESS;
}

int nvmlDeviceGetClockInfo(void *device, int type, unsigned *mhz) {
    if (device != &state || type != SM_CLOCK)
        return INVALID_ARGUMENT;
    if (getenv("STANDIN_COLD"))
        return ask_the_standins(mhz);
    state = (state + 1) % (sizeof states / sizeof *states);
    *mhz = states[state].mhz;
    return SUCCESS;
}

int nvmlDeviceGetCurrentClocksEventReasons(void *device, unsigned long long *reasons) {
    if (device != &state)
        return INVALID_ARGUMENT;
    *reasons = states[state].reasons;
    return SUCCESS;
}
