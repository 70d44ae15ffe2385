/* Copies: poisoned at submit, carried out late and in any order, and fatal when they fail. */
#include "stand_in.h"

enum { MOST_TASKS = 8 };
#define LONGEST_COPY setting("STAND_IN_DMA_BYTES", 2 << 20)

struct doca_dma {
    struct object object;
    struct doca_ctx *context;
    doca_dma_task_memcpy_completion_cb_t on_success, on_error;
};

struct doca_dma_task_memcpy {
    struct doca_task task;
    struct doca_buf *source, *target;
    bool stalled;
};

static int copies_under_way;

/* For tests. */
int stand_in_copies_under_way(void)
{
    return copies_under_way;
}

static char *end_of_data(const struct doca_buf *buffer)
{
    return buffer->data + buffer->data_length;
}

static bool is_well_formed(struct doca_task *task)
{
    struct doca_dma_task_memcpy *copy = (void *)task;
    struct doca_buf *source = copy->source, *target = copy->target;
    size_t size = source->data_length;
    char *to = end_of_data(target);
    uint32_t writable = target->map->imported ? DOCA_ACCESS_FLAG_PCI_READ_WRITE
                                              : DOCA_ACCESS_FLAG_LOCAL_READ_WRITE;
    bool overlap = source->map->imported == target->map->imported && to < end_of_data(source) &&
                   source->data < to + size;
    return size && size <= LONGEST_COPY && size <= (size_t)(target->head + target->length - to) &&
           target->map->access & writable && !overlap;
}

static bool access_memory(struct doca_mmap *map, char *address, void *bytes, size_t size,
                          bool write)
{
    if (map->imported)
        return copy_remote(map, address, bytes, size, write);
    memcpy(write ? address : bytes, write ? bytes : address, size);
    return true;
}

/* Write to the target either the source's data or poison. */
static bool fill_target(struct doca_dma_task_memcpy *copy, bool poison)
{
    if (!is_well_formed(&copy->task))
        return false;
    struct doca_buf *source = copy->source, *target = copy->target;
    size_t size = source->data_length;
    void *bytes = memset(malloc(size), POISON, size);
    bool done = (poison || access_memory(source->map, source->data, bytes, size, false)) &&
                access_memory(target->map, end_of_data(target), bytes, size, true);
    free(bytes);
    return done;
}

static void take(struct doca_task *task)
{
    struct doca_dma_task_memcpy *copy = (void *)task;
    USE(copy->source, doca_buf), USE(copy->target, doca_buf);
    copy->source->tasks++;
    copy->target->tasks++;
    copies_under_way++;
    copy->stalled = injected("dma_stall");
    fill_target(copy, true);
}

static bool step(struct doca_ctx *context)
{
    struct doca_dma_task_memcpy *copy = (void *)random_task(context);
    if (!copy || copy->stalled)
        return false;
    bool done = !injected("dma_task") && fill_target(copy, false);
    if (done)
        copy->target->data_length += copy->source->data_length;
    else
        context->state = DOCA_CTX_STATE_STOPPING;
    complete(&copy->task, done ? DOCA_SUCCESS : DOCA_ERROR_IO_FAILED);
    return true;
}

static void call_back(struct doca_task *task, bool ok)
{
    struct doca_dma_task_memcpy *copy = (void *)task;
    struct doca_dma *dma = task->context->owner;
    copy->source->tasks--;
    copy->target->tasks--;
    copies_under_way--;
    (ok ? dma->on_success : dma->on_error)(copy, task->data, (union doca_data){0});
}

static doca_error_t start(struct doca_ctx *context)
{
    (void)context;
    return DOCA_SUCCESS;
}

static const struct behaviour DMA = {start, step, NULL, is_well_formed, take, call_back, true};

doca_error_t doca_dma_cap_task_memcpy_is_supported(const struct doca_devinfo *info)
{
    USE(info, doca_devinfo);
    MAY_FAIL();
    return info->is_bluefield ? DOCA_SUCCESS : DOCA_ERROR_NOT_SUPPORTED;
}

doca_error_t doca_dma_cap_task_memcpy_get_max_buf_size(const struct doca_devinfo *info,
                                                       uint64_t *size)
{
    USE(info, doca_devinfo);
    MAY_FAIL();
    *size = LONGEST_COPY;
    return DOCA_SUCCESS;
}

doca_error_t doca_dma_cap_get_max_num_tasks(struct doca_dma *dma, uint32_t *count)
{
    USE(dma, doca_dma);
    MAY_FAIL();
    *count = MOST_TASKS;
    return DOCA_SUCCESS;
}

doca_error_t doca_dma_create(struct doca_dev *device, struct doca_dma **dma)
{
    USE(device, doca_dev);
    MAY_FAIL();
    *dma = NEW(doca_dma);
    (*dma)->context = create_context(&DMA, *dma, device);
    return DOCA_SUCCESS;
}

doca_error_t doca_dma_destroy(struct doca_dma *dma)
{
    USE(dma, doca_dma);
    MAY_FAIL();
    return destroy_context(dma->context);
}

struct doca_ctx *doca_dma_as_ctx(struct doca_dma *dma)
{
    USE(dma, doca_dma);
    return dma->context;
}

doca_error_t doca_dma_task_memcpy_set_conf(struct doca_dma *dma,
                                           doca_dma_task_memcpy_completion_cb_t on_success,
                                           doca_dma_task_memcpy_completion_cb_t on_error,
                                           uint32_t tasks)
{
    USE(dma, doca_dma);
    MAY_FAIL();
    REQUIRE_IDLE(dma->context);
    REFUSE(!on_success || !on_error || !tasks || tasks > MOST_TASKS, INVALID_VALUE);
    dma->on_success = on_success;
    dma->on_error = on_error;
    dma->context->pool = tasks;
    return DOCA_SUCCESS;
}

doca_error_t doca_dma_task_memcpy_alloc_init(struct doca_dma *dma, const struct doca_buf *source,
                                             struct doca_buf *target, union doca_data data,
                                             struct doca_dma_task_memcpy **copy)
{
    USE(dma, doca_dma), USE(source, doca_buf), USE(target, doca_buf);
    MAY_FAIL();
    doca_error_t result = allocate_task(dma->context, sizeof **copy, copy);
    if (result == DOCA_SUCCESS) {
        (*copy)->source = (struct doca_buf *)source;
        (*copy)->target = target;
        (*copy)->task.data = data;
    }
    return result;
}

struct doca_task *doca_dma_task_memcpy_as_task(struct doca_dma_task_memcpy *copy)
{
    USE(copy, doca_task);
    REQUIRE(copy->task.context->behaviour == &DMA, "wrong kind of task");
    return &copy->task;
}

struct doca_buf *doca_dma_task_memcpy_get_dst(const struct doca_dma_task_memcpy *copy)
{
    USE(copy, doca_task);
    return copy->target;
}
