/* Breaks the rule named on the command line, to show that the stand-in notices. Without one it
 * checks the documented refusals. It plays the DPU and is its own host. */
#include <assert.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include <doca_buf.h>
#include <doca_buf_inventory.h>
#include <doca_ctx.h>
#include <doca_dev.h>
#include <doca_dma.h>
#include <doca_mmap.h>
#include <doca_pe.h>

#define OK(call) assert((call) == DOCA_SUCCESS)
#define REFUSED(call, error) assert((call) == DOCA_ERROR_##error)
#define BREAK(name, call) (strcmp(rule, name) == 0 ? (void)(call) : (void)0)

static const char *rule = "";
static struct doca_dev *device;
static struct doca_pe *engine;
static struct doca_dma *dma;
static struct doca_ctx *context;
static struct doca_mmap *map;
static struct doca_buf_inventory *pool;
static char memory[16] = "abcd";
static int completions;

static void on_done(struct doca_dma_task_memcpy *copy, union doca_data own, union doca_data all)
{
    (void)copy, (void)own, (void)all;
    BREAK("progress-in-callback", doca_pe_progress(engine));
    completions++;
}

static void *progress(void *unused)
{
    doca_pe_progress(engine);
    return unused;
}

static void progress_on_another_thread(void)
{
    pthread_t thread;
    pthread_create(&thread, NULL, progress, NULL);
    pthread_join(thread, NULL);
}

static void set_up(void)
{
    struct doca_devinfo **list;
    uint32_t count;
    OK(doca_devinfo_create_list(&list, &count));
    struct doca_devinfo *entry = list[0];
    OK(doca_dev_open(entry, &device));
    OK(doca_devinfo_destroy_list(list));
    BREAK("entry-after-list", doca_dma_cap_task_memcpy_is_supported(entry));
    BREAK("wrong-kind", doca_pe_destroy((void *)device));

    OK(doca_pe_create(&engine));
    BREAK("second-thread", progress_on_another_thread());
    OK(doca_dma_create(device, &dma));
    context = doca_dma_as_ctx(dma);
    OK(doca_dma_task_memcpy_set_conf(dma, on_done, on_done, 1));
    REFUSED(doca_ctx_start(context), NOT_CONNECTED);
    OK(doca_pe_connect_ctx(engine, context));
    REFUSED(doca_pe_connect_ctx(engine, context), NOT_PERMITTED);
    OK(doca_ctx_start(context));
    REFUSED(doca_dma_task_memcpy_set_conf(dma, on_done, on_done, 1), BAD_STATE);
    BREAK("destroy-running", doca_dma_destroy(dma));

    const void *descriptor;
    size_t length;
    OK(doca_mmap_create(&map));
    OK(doca_mmap_add_dev(map, device));
    OK(doca_mmap_set_memrange(map, memory, sizeof memory));
    REFUSED(doca_mmap_set_memrange(map, memory, 1), NOT_PERMITTED);
    OK(doca_mmap_start(map));
    REFUSED(doca_mmap_export_pci(map, device, &descriptor, &length), NOT_PERMITTED);
    OK(doca_buf_inventory_create(2, &pool));
    OK(doca_buf_inventory_start(pool));
}

static void finish(struct doca_task *task, doca_error_t status)
{
    for (int before = completions; completions == before;)
        doca_pe_progress(engine);
    assert(doca_task_get_status(task) == status);
}

static void copy_until_full(void)
{
    struct doca_buf *source, *target, *extra;
    struct doca_dma_task_memcpy *copy, *second;
    REFUSED(doca_buf_inventory_buf_get_by_addr(pool, map, memory + 8, 9, &extra), INVALID_VALUE);
    OK(doca_buf_inventory_buf_get_by_data(pool, map, memory, 4, &source));
    OK(doca_buf_inventory_buf_get_by_addr(pool, map, memory + 8, 8, &target));
    REFUSED(doca_buf_inventory_buf_get_by_addr(pool, map, memory, 1, &extra), NO_MEMORY);
    BREAK("data-outside-window", doca_buf_set_data(source, memory, 5));
    OK(doca_dma_task_memcpy_alloc_init(dma, source, target, (union doca_data){0}, &copy));
    REFUSED(doca_dma_task_memcpy_alloc_init(dma, source, target, (union doca_data){0}, &second),
            NO_MEMORY);

    struct doca_task *task = doca_dma_task_memcpy_as_task(copy);
    for (int i = 0; i < 2; i++) {
        OK(doca_task_submit(task));
        assert(memory[8 + 4 * i] == '\xff');
        BREAK("free-in-flight", doca_task_free(task));
        BREAK("release-in-flight", doca_buf_dec_refcount(source, NULL));
        finish(task, DOCA_SUCCESS);
    }
    assert(memcmp(memory + 8, "abcdabcd", 8) == 0);
    REFUSED(doca_task_try_submit(task), INVALID_VALUE);
    OK(doca_task_submit(task));
    finish(task, DOCA_ERROR_IO_FAILED);

    enum doca_ctx_states state;
    for (int i = 0; i < 100; i++)
        doca_pe_progress(engine);
    doca_task_free(task);
    BREAK("double-free", doca_task_free(task));
    assert(doca_ctx_get_state(context, &state) == DOCA_SUCCESS && state == DOCA_CTX_STATE_STOPPING);
    while (doca_ctx_get_state(context, &state) == DOCA_SUCCESS && state != DOCA_CTX_STATE_IDLE)
        doca_pe_progress(engine);

    REFUSED(doca_mmap_destroy(map), NOT_PERMITTED);
    REFUSED(doca_buf_inventory_destroy(pool), IN_USE);
    OK(doca_buf_dec_refcount(source, NULL));
    OK(doca_buf_dec_refcount(target, NULL));
}

int main(int count, char **words)
{
    rule = count > 1 ? words[1] : "";
    set_up();
    copy_until_full();
    REFUSED(doca_pe_destroy(engine), IN_USE);
    REFUSED(doca_dev_close(device), IN_USE);
    OK(doca_dma_destroy(dma));
    OK(doca_mmap_destroy(map));
    OK(doca_buf_inventory_destroy(pool));
    OK(doca_pe_destroy(engine));
    BREAK("leak", exit(0));
    OK(doca_dev_close(device));
}
