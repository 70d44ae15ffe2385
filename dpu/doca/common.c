#define _POSIX_C_SOURCE 200809L
#include "common.h"

#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <time.h>

#include <doca_log.h>

static const double SHORTEST_NAP = 10e-6, LONGEST_NAP = 1e-3;

static _Thread_local char failure[512];

const char *last_failure(void)
{
    return failure;
}

bool fail(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(failure, sizeof failure, format, arguments);
    va_end(arguments);
    return false;
}

bool succeeded(doca_error_t result, const char *call)
{
    return result == DOCA_SUCCESS ||
           fail("%.*s failed (%s)", (int)strcspn(call, "("), call, doca_error_get_descr(result));
}

double now(void)
{
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

void nap(double seconds)
{
    long whole = (long)seconds;
    nanosleep(&(struct timespec){whole, (long)((seconds - (double)whole) * 1e9)}, NULL);
}

bool progress_or_nap(struct doca_pe *engine, double since)
{
    if (doca_pe_progress(engine))
        return true;
    double seconds = SHORTEST_NAP + (now() - since) / 16;
    nap(seconds < LONGEST_NAP ? seconds : LONGEST_NAP);
    return false;
}

bool is_in_state(const struct doca_ctx *context, enum doca_ctx_states state)
{
    enum doca_ctx_states actual;
    return doca_ctx_get_state(context, &actual) == DOCA_SUCCESS && actual == state;
}

bool start_context(struct doca_ctx *context, struct doca_pe *engine, double seconds)
{
    doca_error_t result = doca_ctx_start(context);
    if (result != DOCA_ERROR_IN_PROGRESS)
        return succeeded(result, "doca_ctx_start");
    for (double start = now(); is_in_state(context, DOCA_CTX_STATE_STARTING);) {
        if (now() - start > seconds)
            return fail("no connection within %g s", seconds);
        progress_or_nap(engine, start);
    }
    return is_in_state(context, DOCA_CTX_STATE_RUNNING) || fail("the connection was refused");
}

bool stop_context(struct doca_ctx *context, struct doca_pe *engine, double seconds)
{
    for (double start = now(); now() - start < seconds;) {
        enum doca_ctx_states state;
        if (doca_ctx_get_state(context, &state) == DOCA_SUCCESS) {
            if (state == DOCA_CTX_STATE_IDLE)
                return true;
            if (state != DOCA_CTX_STATE_STOPPING)
                doca_ctx_stop(context); /* the state tells more than its result */
        }
        progress_or_nap(engine, start);
    }
    return fail("a DOCA context did not stop within %g s", seconds);
}

static bool pin(struct doca_mmap *map, size_t size)
{
    doca_error_t result = doca_mmap_start(map);
    if (result != DOCA_ERROR_DRIVER && result != DOCA_ERROR_NO_MEMORY)
        return succeeded(result, "doca_mmap_start");
    const char *cause = result == DOCA_ERROR_DRIVER ? "the driver refused" : "out of memory";
    struct rlimit limit;
    if (getrlimit(RLIMIT_MEMLOCK, &limit) < 0 || limit.rlim_cur == RLIM_INFINITY)
        return fail("pinning %zu KiB failed: %s", size >> 10, cause);
    return fail("pinning %zu KiB failed: %s; `ulimit -l` allows %llu KiB in all", size >> 10, cause,
                (unsigned long long)limit.rlim_cur >> 10);
}

bool map_memory(struct doca_dev *device, void *memory, size_t size, uint32_t access,
                struct doca_mmap **map)
{
    return OK(doca_mmap_create(map)) && OK(doca_mmap_add_dev(*map, device)) &&
           OK(doca_mmap_set_permissions(*map, access)) &&
           OK(doca_mmap_set_memrange(*map, memory, size)) && pin(*map, size);
}

/* The SDK's log tells far more than its error codes, but all works without it. */
static void start_log(void)
{
    struct doca_log_backend *log;
    if (OK(doca_log_backend_create_with_file_sdk(stderr, &log)))
        OK(doca_log_backend_set_sdk_level(log, DOCA_LOG_LEVEL_WARNING));
}

/* Every use of DOCA begins here. */
static bool find_devices(struct doca_devinfo ***list, uint32_t *count)
{
    static pthread_once_t logging = PTHREAD_ONCE_INIT;
    pthread_once(&logging, start_log);
    return OK(doca_devinfo_create_list(list, count));
}

static void append(char *text, size_t capacity, const char *address)
{
    size_t used = strlen(text);
    snprintf(text + used, capacity - used, "%s%s", used ? ", " : "", address);
}

bool list_devices(capability able, char *text, size_t capacity)
{
    struct doca_devinfo **list;
    uint32_t count;
    *text = '\0';
    if (!find_devices(&list, &count))
        return false;
    for (uint32_t i = 0; i < count; i++) {
        char address[DOCA_DEVINFO_PCI_ADDR_SIZE];
        if (able(list[i]) == DOCA_SUCCESS && OK(doca_devinfo_get_pci_addr_str(list[i], address)))
            append(text, capacity, address);
    }
    RELEASE(doca_devinfo_destroy_list, list);
    return true;
}

static bool has_address(const struct doca_devinfo *info, const char *address)
{
    uint8_t equal = 0;
    return doca_devinfo_is_equal_pci_addr(info, address, &equal) == DOCA_SUCCESS && equal;
}

bool open_device(const char *address, capability able, struct doca_dev **device)
{
    struct doca_devinfo **list, *found = NULL;
    uint32_t count;
    if (!find_devices(&list, &count))
        return false;
    for (uint32_t i = 0; i < count && !found; i++)
        if ((!address || has_address(list[i], address)) && able(list[i]) == DOCA_SUCCESS)
            found = list[i];
    bool opened = found && OK(doca_dev_open(found, device));
    RELEASE(doca_devinfo_destroy_list, list);

    char usable[256];
    if (!found && list_devices(able, usable, sizeof usable))
        fail("no usable DOCA device%s%s (%s%s)", address ? " at " : "", address ? address : "",
             *usable ? "there are " : "is the card in DPU mode?", usable);
    return opened;
}

bool open_representor(struct doca_dev *device, const char *address, struct doca_dev_rep **opened)
{
    struct doca_devinfo_rep **list, *found = NULL;
    uint32_t count;
    if (!OK(doca_devinfo_rep_create_list(device, DOCA_DEVINFO_REP_FILTER_NET, &list, &count)))
        return false;
    char others[256] = "", other[DOCA_DEVINFO_REP_PCI_ADDR_SIZE];
    for (uint32_t i = 0; i < count && !found; i++) {
        uint8_t equal = 0;
        if (OK(doca_devinfo_rep_is_equal_pci_addr(list[i], address, &equal)) && equal)
            found = list[i];
        else if (OK(doca_devinfo_rep_get_pci_addr_str(list[i], other)))
            append(others, sizeof others, other);
    }
    bool done = found ? OK(doca_dev_rep_open(found, opened))
                      : fail("no representor at %s (there are %s)", address,
                             *others ? others : "none");
    RELEASE(doca_devinfo_rep_destroy_list, list);
    return done;
}
