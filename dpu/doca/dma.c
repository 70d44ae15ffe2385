#include "dma.h"

#include <stdlib.h>

#include <doca_buf.h>
#include <doca_buf_inventory.h>
#include <doca_dma.h>

#include "../log.h"

enum { MOST_TASKS = 64 };

struct range {
    struct doca_mmap *map;
    char *start; /* in a host's range, an address that must never be dereferenced here */
};

struct window {
    struct range host;
    struct doca_mmap *own;
};

/* A copy takes as many tasks as its size needs. */
struct copy {
    struct range to, from; /* of what has yet to be submitted */
    size_t left;
    uint32_t in_flight;
};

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
    struct copy copies[SLICES]; /* a ring */
    size_t started, finished;
    struct chunk {
        struct copy *copy; /* NULL if this place is free */
        struct doca_buf *source, *target;
    } chunks[MOST_TASKS];
    bool failed;
} copier;

static doca_error_t release_buffer(struct doca_buf *buffer)
{
    return doca_buf_dec_refcount(buffer, NULL);
}

static void release_chunk(struct chunk *chunk)
{
    RELEASE(release_buffer, chunk->source);
    RELEASE(release_buffer, chunk->target);
    *chunk = (struct chunk){0};
}

/* Completions arrive in any order, so count them; the last chunk proves nothing. */
static void on_copied(struct doca_dma_task_memcpy *copy, union doca_data own, union doca_data all)
{
    (void)all;
    struct doca_task *task = doca_dma_task_memcpy_as_task(copy);
    struct chunk *chunk = own.ptr;
    if (!copier.failed)
        copier.failed = !succeeded(doca_task_get_status(task), "a DMA task");
    doca_task_free(task);
    chunk->copy->in_flight--;
    copier.in_flight--;
    release_chunk(chunk);
}

static bool submit_chunk(struct copy *copy)
{
    struct chunk *chunk = copier.chunks;
    while (chunk->copy)
        chunk++;
    size_t size = copy->left < copier.longest_task ? copy->left : copier.longest_task;
    struct range to = copy->to, from = copy->from;
    struct doca_dma_task_memcpy *task = NULL;
    struct doca_buf_inventory *pool = copier.inventory;
    /* A task appends to the target's data, which `get_by_addr` leaves empty. */
    if (OK(doca_buf_inventory_buf_get_by_data(pool, from.map, from.start, size, &chunk->source)) &&
        OK(doca_buf_inventory_buf_get_by_addr(pool, to.map, to.start, size, &chunk->target)) &&
        OK(doca_dma_task_memcpy_alloc_init(copier.dma, chunk->source, chunk->target,
                                           (union doca_data){.ptr = chunk}, &task)) &&
        OK(doca_task_submit(doca_dma_task_memcpy_as_task(task)))) {
        chunk->copy = copy;
        copy->to.start += size;
        copy->from.start += size;
        copy->left -= size;
        copy->in_flight++;
        copier.in_flight++;
        return true;
    }
    if (task)
        doca_task_free(doca_dma_task_memcpy_as_task(task));
    release_chunk(chunk);
    return false;
}

/* Give the hardware all that it has tasks for, the oldest copy first. */
static void submit(void)
{
    for (size_t number = copier.finished; number < copier.started; number++) {
        struct copy *copy = &copier.copies[number % SLICES];
        while (!copier.failed && copy->left && copier.in_flight < copier.tasks)
            copier.failed = !submit_chunk(copy);
    }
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
    copier.finished = copier.started;
    copier.failed = false;
}

static void start(void *attached, enum direction way, uint64_t offset, void *own, size_t size)
{
    struct window *window = attached;
    struct range here = {window->own, own}, there = {window->host.map, window->host.start + offset};
    copier.copies[copier.started++ % SLICES] = way == TO_CLIENT
                                                   ? (struct copy){there, here, size, 0}
                                                   : (struct copy){here, there, size, 0};
    submit();
}

static bool finish(void)
{
    const struct copy *oldest = &copier.copies[copier.finished % SLICES];
    for (double began = now(); !copier.failed && (oldest->left || oldest->in_flight); submit())
        if (!doca_pe_progress(copier.engine) && now() - began > copier.deadline)
            copier.failed = !fail("it took more than %g s", copier.deadline);
    if (copier.failed) {
        recover();
        return false;
    }
    copier.finished++;
    return true;
}

static void detach(void *attached)
{
    struct window *window = attached;
    RELEASE(doca_mmap_destroy, window->host.map);
    RELEASE(doca_mmap_destroy, window->own);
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

static void *attach(const struct offer *offer, void *own, size_t own_bytes)
{
    struct window *window = calloc(1, sizeof *window);
    uint32_t access = DOCA_ACCESS_FLAG_LOCAL_READ_WRITE;
    if (!window || (import(&window->host, offer) &&
                    map_memory(copier.device, own, own_bytes, access, &window->own)))
        return window;
    log_line("cannot use a window: %s", last_failure());
    detach(window);
    return NULL;
}

const struct link DMA_LINK = {.attach = attach, .detach = detach, .start = start, .finish = finish};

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
