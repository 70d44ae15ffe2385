#include "client.h"

#include <stdlib.h>
#include <string.h>
#include <sys/random.h>

#include <doca_comch.h>

#include "../protocol.h"

enum { SEND_TASKS = 2, RECEIVE_QUEUE = 16 };
static const double STOP_SECONDS = 5, QUIET_SECONDS = 0.5, RETRY_SECONDS = 0.01;

struct client {
    struct doca_dev *device;
    struct doca_pe *engine;
    struct doca_comch_client *comch;
    struct doca_ctx *context; /* once it has joined the engine */
    struct doca_comch_connection *connection;
    double timeout;
    uint32_t longest_message, queue;
    uint64_t key; /* names our session on the daemon */
    bool joined;  /* the daemon knows the key, and may hold histories under it */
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

static bool query_limits(struct client *client)
{
    struct doca_devinfo *info = doca_dev_as_devinfo(client->device);
    uint8_t exports = 0;
    if (!OK(doca_mmap_cap_is_export_pci_supported(info, &exports)) ||
        !OK(doca_comch_cap_get_max_msg_size(info, &client->longest_message)) ||
        !OK(doca_comch_cap_get_max_recv_queue_size(info, &client->queue)))
        return false;
    if (client->longest_message > MAX_MESSAGE_BYTES)
        client->longest_message = MAX_MESSAGE_BYTES;
    if (client->queue > RECEIVE_QUEUE)
        client->queue = RECEIVE_QUEUE;
    return exports || fail("the device cannot export memory to its DPU");
}

static bool dial(struct client *client, double seconds)
{
    if (!OK(doca_comch_client_create(client->device, SERVICE_NAME, &client->comch)))
        return false;
    struct doca_comch_client *comch = client->comch;
    if (!OK(doca_pe_connect_ctx(client->engine, doca_comch_client_as_ctx(comch))))
        return false;
    client->context = doca_comch_client_as_ctx(comch);
    union doca_data own = {.ptr = client};
    return OK(doca_comch_client_task_send_set_conf(comch, on_sent, on_sent, SEND_TASKS)) &&
           OK(doca_comch_client_event_msg_recv_register(comch, on_message)) &&
           OK(doca_comch_client_set_max_msg_size(comch, client->longest_message)) &&
           OK(doca_comch_client_set_recv_queue_size(comch, client->queue)) &&
           start_context(client->context, client->engine, seconds) &&
           OK(doca_comch_client_get_connection(comch, &client->connection)) &&
           OK(doca_comch_connection_set_user_data(client->connection, own));
}

static bool hang_up(struct client *client)
{
    if (client->context && !stop_context(client->context, client->engine, STOP_SECONDS))
        return false;
    client->context = NULL;
    RELEASE(doca_comch_client_destroy, client->comch);
    return true;
}

static bool is_connected(const struct client *client)
{
    return (client->context && is_in_state(client->context, DOCA_CTX_STATE_RUNNING)) ||
           fail("the connection is closed");
}

static bool send_message(struct client *client, const void *message, size_t length)
{
    if (client->sending || !is_connected(client))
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

static const struct request WAITING = {PROTOCOL_MAGIC, PROTOCOL_VERSION, .operation = OP_WAITING};

enum outcome { ANSWERED, BROKEN, LATE };

static enum outcome exchange(struct client *client, const void *message, size_t length,
                             double start)
{
    client->answered = false;
    if (!send_message(client, message, length))
        return BROKEN;
    /* The answer may come before the send's own completion. */
    for (double last_sent = now(); client->sending || !client->answered;) {
        if (!client->sending &&
            !(succeeded(client->send_result, "sending a message") && is_connected(client)))
            return BROKEN;
        if (now() - start > client->timeout) {
            fail("no answer within %g s (--predictor-timeout)", client->timeout);
            return LATE;
        }
        /* Only a send is sure to show that the daemon has dropped the connection. */
        if (!client->sending && now() - last_sent > QUIET_SECONDS) {
            if (!send_message(client, &WAITING, sizeof WAITING))
                return BROKEN;
            last_sent = now();
        }
        progress_or_nap(client->engine, start);
    }
    return ANSWERED;
}

static bool is_admitted(struct client *client)
{
    struct reply reply = {.status = STATUS_MALFORMED};
    if (client->answer_length >= sizeof reply)
        memcpy(&reply, client->answer, sizeof reply);
    if (reply.status == STATUS_FULL)
        return fail("the daemon has as many clients as the card allows");
    if (reply.status == STATUS_WRONG_VERSION)
        return fail("the daemon speaks protocol %u and this snimpi %u; build both from one release",
                    reply.version, (unsigned)PROTOCOL_VERSION);
    if (reply.status != STATUS_OK && client->joined)
        return fail("the daemon no longer has this rank's histories");
    if (reply.status != STATUS_OK)
        return fail("the daemon refused this rank with status %u; build both from one release",
                    reply.status);
    client->joined = true;
    return true;
}

/* The daemon's Comch may be starting again, so keep trying: briefly at first, since most likely
 * there is no daemon, but to the time-out once there are histories to lose. */
static bool join(struct client *client, double start)
{
    double patience = client->joined ? client->timeout : client->timeout / 10;
    double attempt = client->joined ? client->timeout / 4 : client->timeout;
    struct request request = {PROTOCOL_MAGIC, PROTOCOL_VERSION, .operation = OP_JOIN,
                              .number = client->joined, .offset = client->key};
    for (; hang_up(client); nap(RETRY_SECONDS + (now() - start) / 8)) {
        enum outcome outcome =
            dial(client, attempt) ? exchange(client, &request, sizeof request, start) : BROKEN;
        if (outcome != BROKEN || now() - start > patience)
            return outcome == ANSWERED && is_admitted(client);
    }
    return false;
}

struct client *client_connect(const char *address, double timeout)
{
    struct client *client = calloc(1, sizeof *client);
    if (!client) {
        fail("out of memory");
        return NULL;
    }
    client->timeout = timeout;
    if ((getentropy(&client->key, sizeof client->key) == 0 || fail("no random numbers")) &&
        open_device(address, doca_comch_cap_client_is_supported, &client->device) &&
        query_limits(client) && OK(doca_pe_create(&client->engine)) && join(client, now()))
        return client;
    client_close(client);
    return NULL;
}

bool client_call(struct client *client, const void *message, size_t length, const void **answer,
                 size_t *answer_length)
{
    if (length > client->longest_message)
        return fail("a message of %zu bytes is past Comch's %u", length, client->longest_message);
    double start = now();
    for (enum outcome outcome; (outcome = exchange(client, message, length, start)) != ANSWERED;)
        if (outcome == LATE || !join(client, start))
            return false;
    *answer = client->answer;
    *answer_length = client->answer_length;
    return true;
}

struct doca_mmap *client_share(struct client *client, void *memory, size_t size,
                               const void **descriptor, size_t *descriptor_bytes)
{
    uint32_t access = DOCA_ACCESS_FLAG_LOCAL_READ_WRITE | DOCA_ACCESS_FLAG_PCI_READ_WRITE;
    struct doca_mmap *map = NULL;
    if (map_memory(client->device, memory, size, access, &map) &&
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
    if (!hang_up(client))
        return;
    RELEASE(doca_pe_destroy, client->engine);
    RELEASE(doca_dev_close, client->device);
    free(client);
}
