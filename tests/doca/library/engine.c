/* Progress engines, the states of contexts, and the life of tasks. */
#include "stand_in.h"

#include <sys/eventfd.h>

struct doca_pe {
    struct object object;
    struct doca_ctx *contexts;
    int silent_handle;
};

doca_error_t doca_pe_create(struct doca_pe **engine)
{
    MAY_FAIL();
    *engine = NEW(doca_pe);
    (*engine)->silent_handle = eventfd(0, EFD_CLOEXEC);
    return DOCA_SUCCESS;
}

doca_error_t doca_pe_destroy(struct doca_pe *engine)
{
    USE(engine, doca_pe);
    MAY_FAIL();
    REFUSE(engine->contexts, IN_USE);
    close(engine->silent_handle);
    destroy(engine);
    return DOCA_SUCCESS;
}

doca_error_t doca_pe_get_notification_handle(const struct doca_pe *engine, int *handle)
{
    USE(engine, doca_pe);
    MAY_FAIL();
    *handle = engine->silent_handle;
    return DOCA_SUCCESS;
}

doca_error_t doca_pe_connect_ctx(struct doca_pe *engine, struct doca_ctx *context)
{
    USE(engine, doca_pe), USE(context, doca_ctx);
    MAY_FAIL();
    REQUIRE_IDLE(context);
    REFUSE(context->engine, NOT_PERMITTED);
    context->engine = engine;
    context->next = engine->contexts;
    engine->contexts = context;
    return DOCA_SUCCESS;
}

static void become_idle(struct doca_ctx *context)
{
    if (context->behaviour->halt)
        context->behaviour->halt(context);
    context->state = DOCA_CTX_STATE_IDLE;
}

static bool step(struct doca_ctx *context)
{
    if (context->state != DOCA_CTX_STATE_STOPPING)
        return context->state != DOCA_CTX_STATE_IDLE && context->behaviour->step(context);
    if (context->in_flight)
        complete(random_task(context), DOCA_ERROR_IO_FAILED);
    else if (context->allocated)
        return false;
    else
        become_idle(context);
    return true;
}

uint8_t doca_pe_progress(struct doca_pe *engine)
{
    static _Thread_local bool inside;
    USE(engine, doca_pe);
    REQUIRE(!inside, "progress from a callback");
    inside = true;
    bool progressed = false;
    for (struct doca_ctx *each = engine->contexts; each && !progressed; each = each->next)
        progressed = draw(4) && step(each);
    inside = false;
    return progressed;
}

struct doca_ctx *create_context(const struct behaviour *behaviour, void *owner,
                                struct doca_dev *device)
{
    struct doca_ctx *context = NEW(doca_ctx);
    context->behaviour = behaviour;
    context->owner = owner;
    context->device = device;
    device->users++;
    return context;
}

doca_error_t destroy_context(struct doca_ctx *context)
{
    REQUIRE(context->state == DOCA_CTX_STATE_IDLE, "the context is not idle");
    if (context->engine) {
        struct doca_ctx **link = &context->engine->contexts;
        while (*link != context)
            link = &(*link)->next;
        *link = context->next;
    }
    context->device->users--;
    destroy(context->owner);
    destroy(context);
    return DOCA_SUCCESS;
}

doca_error_t doca_ctx_start(struct doca_ctx *context)
{
    USE(context, doca_ctx);
    MAY_FAIL();
    REFUSE(!context->engine, NOT_CONNECTED);
    REQUIRE_IDLE(context);
    REQUIRE(context->pool, "no tasks were configured");
    doca_error_t result = context->behaviour->start(context);
    if (result == DOCA_SUCCESS || result == DOCA_ERROR_IN_PROGRESS)
        context->state = result ? DOCA_CTX_STATE_STARTING : DOCA_CTX_STATE_RUNNING;
    return result;
}

doca_error_t doca_ctx_stop(struct doca_ctx *context)
{
    USE(context, doca_ctx);
    MAY_FAIL();
    REFUSE(!context->engine, NOT_CONNECTED);
    REFUSE(context->state == DOCA_CTX_STATE_IDLE, BAD_STATE);
    bool was_stopping = context->state == DOCA_CTX_STATE_STOPPING;
    context->state = DOCA_CTX_STATE_STOPPING;
    REFUSE(was_stopping || context->allocated || !context->behaviour->stops_at_once, IN_PROGRESS);
    become_idle(context);
    return DOCA_SUCCESS;
}

doca_error_t doca_ctx_get_state(const struct doca_ctx *context, enum doca_ctx_states *state)
{
    USE(context, doca_ctx);
    MAY_FAIL();
    *state = context->state;
    return DOCA_SUCCESS;
}

doca_error_t allocate_task(struct doca_ctx *context, size_t size, void *result)
{
    REFUSE(context->state != DOCA_CTX_STATE_RUNNING, BAD_STATE);
    REFUSE(context->allocated == context->pool, NO_MEMORY);
    struct doca_task *task = create(size, "doca_task");
    task->context = context;
    context->allocated++;
    memcpy(result, &task, sizeof task);
    return DOCA_SUCCESS;
}

#define USE_OWN(task) (USE(task, doca_task), REQUIRE(!(task)->in_flight, "the task is in flight"))

doca_error_t doca_task_submit(struct doca_task *task)
{
    USE_OWN(task);
    MAY_FAIL();
    REFUSE(task->context->state != DOCA_CTX_STATE_RUNNING, BAD_STATE);
    task->context->behaviour->take(task);
    struct doca_task **end = &task->context->in_flight;
    while (*end)
        end = &(*end)->next;
    *end = task;
    task->next = NULL;
    task->in_flight = true;
    return DOCA_SUCCESS;
}

doca_error_t doca_task_try_submit(struct doca_task *task)
{
    USE_OWN(task);
    bool (*is_well_formed)(struct doca_task *) = task->context->behaviour->is_well_formed;
    REFUSE(is_well_formed && !is_well_formed(task), INVALID_VALUE);
    return doca_task_submit(task);
}

struct doca_task *random_task(struct doca_ctx *context)
{
    struct doca_task *chosen = NULL;
    unsigned seen = 0;
    for (struct doca_task *task = context->in_flight; task; task = task->next)
        if (draw(++seen) == 0)
            chosen = task;
    return chosen;
}

void complete(struct doca_task *task, doca_error_t status)
{
    struct doca_task **link = &task->context->in_flight;
    while (*link != task)
        link = &(*link)->next;
    *link = task->next;
    task->in_flight = false;
    task->status = status;
    task->context->behaviour->call_back(task, status == DOCA_SUCCESS);
}

void doca_task_free(struct doca_task *task)
{
    USE_OWN(task);
    task->context->allocated--;
    destroy(task);
}

doca_error_t doca_task_get_status(const struct doca_task *task)
{
    USE_OWN(task);
    return task->status;
}

void doca_task_set_user_data(struct doca_task *task, union doca_data data)
{
    USE_OWN(task);
    task->data = data;
}
