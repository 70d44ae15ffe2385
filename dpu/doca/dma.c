#include "dma.h"

#include <stdlib.h>

#include <doca_buf.h>
#include <doca_buf_inventory.h>
#include <doca_dma.h>
#include <doca_mmap.h>

#include "../log.h"

enum { MOST_TASKS = 64, STAGING_ALIGNMENT = 4096 };

/* It has an engine of its own, so that no Comch callback runs in the middle of a request. */
static struct copier {
    struct doca_dev *device;
    struct doca_pe *engine;
    struct doca_dma *dma;
    struct doca_ctx *context; /* once it has joined the engine */
    struct doca_buf_inventory *inventory;
    double deadline;
    uint64_t longest_task;
    uint32_t tasks, in_flight;
    bool failed;
} copier;

struct range {
    struct doca_mmap *map;
    char *start; /* in a host's range, an address that must never be dereferenced here */
};

struct window {
    struct range host, staging;
};

static doca_error_t release_buffer(struct doca_buf *buffer)
{
    return doca_buf_dec_refcount(buffer, NULL);
}

/* Completions arrive in any order, so count them; the last chunk proves nothing. */
static void on_copied(struct doca_dma_task_memcpy *copy, union doca_data own, union doca_data all)
{
    (void)all;
    struct doca_task *task = doca_dma_task_memcpy_as_task(copy);
    struct doca_buf *source = own.ptr, *target = doca_dma_task_memcpy_get_dst(copy);
    if (!copier.failed)
        copier.failed = !succeeded(doca_task_get_status(task), "a DMA task");
    doca_task_free(task);
    RELEASE(release_buffer, source);
    RELEASE(release_buffer, target);
    copier.in_flight--;
}

static bool submit_chunk(struct range to, struct range from, size_t size)
{
    struct doca_buf *source = NULL, *target = NULL;
    struct doca_dma_task_memcpy *copy = NULL;
    struct doca_buf_inventory *pool = copier.inventory;
    /* A copy appends to the target's data, which `get_by_addr` leaves empty. */
    if (OK(doca_buf_inventory_buf_get_by_data(pool, from.map, from.start, size, &source)) &&
        OK(doca_buf_inventory_buf_get_by_addr(pool, to.map, to.start, size, &target)) &&
        OK(doca_dma_task_memcpy_alloc_init(copier.dma, source, target,
                                           (union doca_data){.ptr = source}, &copy)) &&
        OK(doca_task_submit(doca_dma_task_memcpy_as_task(copy)))) {
        copier.in_flight++;
        return true;
    }
    if (copy)
        doca_task_free(doca_dma_task_memcpy_as_task(copy));
    RELEASE(release_buffer, source);
    RELEASE(release_buffer, target);
    return false;
}

/* A failed task stops the context. Restarting it spares the clients that had no part in that. */
static void recover(void)
{
    log_line("a copy failed: %s", last_failure());
    if (!stop_context(copier.context, copier.engine, copier.deadline) ||
        !start_context(copier.context, copier.engine, copier.deadline)) {
        log_line("cannot restart DMA: %s", last_failure());
        exit(EXIT_FAILURE); /* the hardware may still write to memory that we would free */
    }
}

static bool copy(struct range to, struct range from, size_t size)
{
    double start = now(), last_progress = start;
    copier.failed = false;
    while (!copier.failed && (size || copier.in_flight)) {
        if (size && copier.in_flight < copier.tasks) {
            size_t chunk = size < copier.longest_task ? size : copier.longest_task;
            copier.failed = !submit_chunk(to, from, chunk);
            to.start += chunk;
            from.start += chunk;
            size -= chunk;
        } else if (progress_or_nap(copier.engine, last_progress)) {
            last_progress = now();
        } else if (now() - start > copier.deadline) {
            copier.failed = !fail("it took more than %g s", copier.deadline);
        }
    }
    if (copier.failed)
        recover();
    return !copier.failed;
}

static void detach(void *attached)
{
    struct window *window = attached;
    RELEASE(doca_mmap_destroy, window->host.map);
    RELEASE(doca_mmap_destroy, window->staging.map);
    free(window->staging.start);
    free(window);
}

static bool import(struct range *host, const struct offer *offer)
{
    void *start;
    size_t size;
    if (!offer->descriptor_bytes)
        return fail("it came without a descriptor");
    if (!OK(doca_mmap_create_from_export(NULL, offer->descriptor, offer->descriptor_bytes,
                                         copier.device, &host->map)) ||
        !OK(doca_mmap_get_memrange(host->map, &start, &size)))
        return false;
    host->start = start;
    return ((uintptr_t)start == offer->address && size == offer->size) ||
           fail("its descriptor is of other memory");
}

static bool make_staging(struct range *staging, size_t size)
{
    size += -size % STAGING_ALIGNMENT;
    staging->start = aligned_alloc(STAGING_ALIGNMENT, size);
    return (staging->start || fail("out of memory")) && OK(doca_mmap_create(&staging->map)) &&
           OK(doca_mmap_add_dev(staging->map, copier.device)) &&
           OK(doca_mmap_set_permissions(staging->map, DOCA_ACCESS_FLAG_LOCAL_READ_WRITE)) &&
           OK(doca_mmap_set_memrange(staging->map, staging->start, size)) &&
           OK(doca_mmap_start(staging->map));
}

static void *attach(const struct offer *offer, size_t longest)
{
    struct window *window = calloc(1, sizeof *window);
    if (!window || (import(&window->host, offer) && make_staging(&window->staging, longest)))
        return window;
    log_line("cannot use a window: %s", last_failure());
    detach(window);
    return NULL;
}

static struct range host_range(const struct window *window, uint64_t offset)
{
    return (struct range){window->host.map, window->host.start + offset};
}

static const void *fetch(void *attached, uint64_t offset, size_t size)
{
    struct window *window = attached;
    return copy(window->staging, host_range(window, offset), size) ? window->staging.start : NULL;
}

static void *outbox(void *attached, uint64_t offset)
{
    (void)offset;
    return ((struct window *)attached)->staging.start;
}

static bool deliver(void *attached, uint64_t offset, size_t size)
{
    struct window *window = attached;
    return copy(host_range(window, offset), window->staging, size);
}

const struct link DMA_LINK = {true, attach, detach, fetch, outbox, deliver};

bool dma_open(struct doca_dev *device, double deadline)
{
    copier = (struct copier){.device = device, .deadline = deadline};
    struct doca_devinfo *info = doca_dev_as_devinfo(device);
    if (!OK(doca_dma_cap_task_memcpy_is_supported(info)) ||
        !OK(doca_dma_cap_task_memcpy_get_max_buf_size(info, &copier.longest_task)) ||
        !OK(doca_pe_create(&copier.engine)) || !OK(doca_dma_create(device, &copier.dma)) ||
        !OK(doca_dma_cap_get_max_num_tasks(copier.dma, &copier.tasks)) ||
        !OK(doca_pe_connect_ctx(copier.engine, doca_dma_as_ctx(copier.dma))))
        return false;
    copier.context = doca_dma_as_ctx(copier.dma);
    if (copier.tasks > MOST_TASKS)
        copier.tasks = MOST_TASKS;
    return OK(doca_dma_task_memcpy_set_conf(copier.dma, on_copied, on_copied, copier.tasks)) &&
           OK(doca_buf_inventory_create(2 * copier.tasks, &copier.inventory)) &&
           OK(doca_buf_inventory_start(copier.inventory)) &&
           start_context(copier.context, copier.engine, deadline);
}

void dma_close(void)
{
    if (!copier.context || stop_context(copier.context, copier.engine, copier.deadline)) {
        RELEASE(doca_dma_destroy, copier.dma);
        RELEASE(doca_buf_inventory_destroy, copier.inventory);
        RELEASE(doca_pe_destroy, copier.engine);
    }
    copier = (struct copier){0};
}
