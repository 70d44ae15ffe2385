#include "client.h"

#include <stdlib.h>
#include <string.h>

#include <doca_comch.h>

#include "../protocol.h"

enum { SEND_TASKS = 2, RECEIVE_QUEUE = 16 };
static const double STOP_SECONDS = 5;

struct client {
    struct doca_dev *device;
    struct doca_pe *engine;
    struct doca_comch_client *comch;
    struct doca_ctx *context; /* once it has joined the engine */
    struct doca_comch_connection *connection;
    double timeout;
    uint32_t longest_message;
    bool sending, answered;
    doca_error_t send_result;
    uint8_t outgoing[MAX_MESSAGE_BYTES]; /* must not change until its task calls back */
    uint8_t answer[MAX_MESSAGE_BYTES];
    size_t answer_length;
};

static void on_sent(struct doca_comch_task_send *send, union doca_data own, union doca_data unused)
{
    (void)unused;
    struct client *client = own.ptr;
    struct doca_task *task = doca_comch_task_send_as_task(send);
    client->send_result = doca_task_get_status(task);
    client->sending = false;
    doca_task_free(task);
}

static void on_message(struct doca_comch_event_msg_recv *event, uint8_t *bytes, uint32_t length,
                       struct doca_comch_connection *connection)
{
    (void)event;
    struct client *client = doca_comch_connection_get_user_data(connection).ptr;
    if (!client)
        return;
    client->answer_length = length < sizeof client->answer ? length : sizeof client->answer;
    memcpy(client->answer, bytes, client->answer_length);
    client->answered = true;
}

bool client_list_devices(char *text, size_t capacity)
{
    return list_devices(doca_comch_cap_client_is_supported, text, capacity);
}

static bool query_limits(struct client *client, uint32_t *queue)
{
    struct doca_devinfo *info = doca_dev_as_devinfo(client->device);
    uint8_t exports = 0;
    if (!OK(doca_mmap_cap_is_export_pci_supported(info, &exports)) ||
        !OK(doca_comch_cap_get_max_msg_size(info, &client->longest_message)) ||
        !OK(doca_comch_cap_get_max_recv_queue_size(info, queue)))
        return false;
    if (client->longest_message > MAX_MESSAGE_BYTES)
        client->longest_message = MAX_MESSAGE_BYTES;
    if (*queue > RECEIVE_QUEUE)
        *queue = RECEIVE_QUEUE;
    return exports || fail("the device cannot export memory to its DPU");
}

static bool configure(struct client *client)
{
    uint32_t queue;
    if (!query_limits(client, &queue) || !OK(doca_pe_create(&client->engine)) ||
        !OK(doca_comch_client_create(client->device, SERVICE_NAME, &client->comch)))
        return false;
    struct doca_comch_client *comch = client->comch;
    if (!OK(doca_pe_connect_ctx(client->engine, doca_comch_client_as_ctx(comch))))
        return false;
    client->context = doca_comch_client_as_ctx(comch);
    return OK(doca_comch_client_task_send_set_conf(comch, on_sent, on_sent, SEND_TASKS)) &&
           OK(doca_comch_client_event_msg_recv_register(comch, on_message)) &&
           OK(doca_comch_client_set_max_msg_size(comch, client->longest_message)) &&
           OK(doca_comch_client_set_recv_queue_size(comch, queue));
}

struct client *client_connect(const char *address, double timeout)
{
    struct client *client = calloc(1, sizeof *client);
    if (!client) {
        fail("out of memory");
        return NULL;
    }
    client->timeout = timeout;
    union doca_data own = {.ptr = client};
    if (open_device(address, doca_comch_cap_client_is_supported, &client->device) &&
        configure(client) && start_context(client->context, client->engine, timeout) &&
        OK(doca_comch_client_get_connection(client->comch, &client->connection)) &&
        OK(doca_comch_connection_set_user_data(client->connection, own)))
        return client;
    client_close(client);
    return NULL;
}

static bool send_message(struct client *client, const void *message, size_t length)
{
    if (length > client->longest_message)
        return fail("a message of %zu bytes is past Comch's %u", length, client->longest_message);
    if (client->sending || !is_in_state(client->context, DOCA_CTX_STATE_RUNNING))
        return fail("the connection is closed");
    memcpy(client->outgoing, message, length);
    struct doca_comch_task_send *send;
    if (!OK(doca_comch_client_task_send_alloc_init(client->comch, client->connection,
                                                   client->outgoing, (uint32_t)length, &send)))
        return false;
    struct doca_task *task = doca_comch_task_send_as_task(send);
    doca_task_set_user_data(task, (union doca_data){.ptr = client});
    client->sending = OK(doca_task_submit(task));
    if (!client->sending)
        doca_task_free(task);
    return client->sending;
}

bool client_call(struct client *client, const void *message, size_t length, const void **answer,
                 size_t *answer_length)
{
    client->answered = false;
    if (!send_message(client, message, length))
        return false;
    /* The answer may come before the send's own completion. */
    for (double start = now(); client->sending || !client->answered;) {
        if (!client->sending && !succeeded(client->send_result, "sending a message"))
            return false;
        if (!client->sending && !is_in_state(client->context, DOCA_CTX_STATE_RUNNING))
            return fail("the connection is closed");
        if (now() - start > client->timeout)
            return fail("no answer within %g s (--predictor-timeout)", client->timeout);
        progress_or_nap(client->engine, start);
    }
    *answer = client->answer;
    *answer_length = client->answer_length;
    return true;
}

struct doca_mmap *client_share(struct client *client, void *memory, size_t size,
                               const void **descriptor, size_t *descriptor_bytes)
{
    uint32_t access = DOCA_ACCESS_FLAG_LOCAL_READ_WRITE | DOCA_ACCESS_FLAG_PCI_READ_WRITE;
    struct doca_mmap *map = NULL;
    if (OK(doca_mmap_create(&map)) && OK(doca_mmap_add_dev(map, client->device)) &&
        OK(doca_mmap_set_permissions(map, access)) &&
        OK(doca_mmap_set_memrange(map, memory, size)) &&
        succeeded(doca_mmap_start(map), "pinning memory, which `ulimit -l` limits,") &&
        OK(doca_mmap_export_pci(map, client->device, descriptor, descriptor_bytes)))
        return map;
    client_unshare(map);
    return NULL;
}

void client_unshare(struct doca_mmap *map)
{
    RELEASE(doca_mmap_destroy, map);
}

void client_close(struct client *client)
{
    /* A context that will not stop may still read our memory, which therefore has to stay. */
    if (client->context && !stop_context(client->context, client->engine, STOP_SECONDS))
        return;
    RELEASE(doca_comch_client_destroy, client->comch);
    RELEASE(doca_pe_destroy, client->engine);
    RELEASE(doca_dev_close, client->device);
    free(client);
}
