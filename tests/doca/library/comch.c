/* Comch's calls. Those that a server and a client have alike are defined once, for both. */
#include "channel.h"

#define LIMIT(name, value)                                                                         \
    doca_error_t doca_comch_cap_get_max_##name(const struct doca_devinfo *info, uint32_t *limit)   \
    {                                                                                              \
        USE(info, doca_devinfo);                                                                   \
        MAY_FAIL();                                                                                \
        *limit = value;                                                                            \
        return DOCA_SUCCESS;                                                                       \
    }

LIMIT(clients, (uint32_t)setting("STAND_IN_CLIENTS", 0))
LIMIT(msg_size, LONGEST_MESSAGE)
LIMIT(recv_queue_size, LONGEST_QUEUE)
LIMIT(send_tasks, MOST_SEND_TASKS)

static void *create_endpoint(const char *kind, struct doca_dev *device, const char *host_address,
                             const char *name)
{
    struct endpoint *endpoint = create(sizeof *endpoint, kind);
    endpoint->context = create_context(&COMCH, endpoint, device);
    endpoint->longest_message = 64;
    endpoint->queue = 1;
    snprintf(endpoint->name, sizeof endpoint->name, "%s-%s", host_address, name);
    return endpoint;
}

static doca_error_t allocate_send(struct endpoint *endpoint,
                                  struct doca_comch_connection *connection, const void *message,
                                  uint32_t length, struct doca_comch_task_send **sent)
{
    USE(connection, doca_comch_connection);
    REQUIRE(length, "an empty message");
    REFUSE(length > endpoint->longest_message, INVALID_VALUE);
    doca_error_t result = allocate_task(endpoint->context, sizeof **sent, sent);
    if (result == DOCA_SUCCESS) {
        (*sent)->connection = connection;
        (*sent)->message = message;
        (*sent)->length = length;
    }
    return result;
}

#define ENTER(side)                                                                                \
    USE(handle, doca_comch_##side);                                                                \
    struct endpoint *endpoint = (void *)handle;                                                    \
    MAY_FAIL()

#define CONFIGURE(side, invalid)                                                                   \
    ENTER(side);                                                                                   \
    REQUIRE_IDLE(endpoint->context);                                                               \
    REFUSE(invalid, INVALID_VALUE)

#define ENDPOINT_CALLS(side, on_dpu)                                                               \
    doca_error_t doca_comch_cap_##side##_is_supported(const struct doca_devinfo *info)             \
    {                                                                                              \
        USE(info, doca_devinfo);                                                                   \
        MAY_FAIL();                                                                                \
        return info->is_bluefield && ON_DPU == on_dpu ? DOCA_SUCCESS : DOCA_ERROR_NOT_SUPPORTED;   \
    }                                                                                              \
    doca_error_t doca_comch_##side##_destroy(struct doca_comch_##side *handle)                     \
    {                                                                                              \
        ENTER(side);                                                                               \
        if (endpoint->representor)                                                                 \
            endpoint->representor->users--;                                                        \
        return destroy_context(endpoint->context);                                                 \
    }                                                                                              \
    struct doca_ctx *doca_comch_##side##_as_ctx(struct doca_comch_##side *handle)                  \
    {                                                                                              \
        USE(handle, doca_comch_##side);                                                            \
        return ((struct endpoint *)handle)->context;                                               \
    }                                                                                              \
    doca_error_t doca_comch_##side##_set_max_msg_size(struct doca_comch_##side *handle,            \
                                                      uint32_t size)                               \
    {                                                                                              \
        CONFIGURE(side, !size || size > LONGEST_MESSAGE);                                          \
        endpoint->longest_message = size;                                                          \
        return DOCA_SUCCESS;                                                                       \
    }                                                                                              \
    doca_error_t doca_comch_##side##_set_recv_queue_size(struct doca_comch_##side *handle,         \
                                                         uint32_t size)                            \
    {                                                                                              \
        CONFIGURE(side, !size || size > LONGEST_QUEUE);                                            \
        endpoint->queue = size;                                                                    \
        return DOCA_SUCCESS;                                                                       \
    }                                                                                              \
    doca_error_t doca_comch_##side##_task_send_set_conf(                                           \
        struct doca_comch_##side *handle, doca_comch_task_send_completion_cb_t on_sent,            \
        doca_comch_task_send_completion_cb_t on_error, uint32_t tasks)                             \
    {                                                                                              \
        CONFIGURE(side, !on_sent || !on_error || !tasks || tasks > MOST_SEND_TASKS);               \
        endpoint->on_sent = on_sent;                                                               \
        endpoint->on_send_error = on_error;                                                        \
        endpoint->context->pool = tasks;                                                           \
        return DOCA_SUCCESS;                                                                       \
    }                                                                                              \
    doca_error_t doca_comch_##side##_event_msg_recv_register(                                      \
        struct doca_comch_##side *handle, doca_comch_event_msg_recv_cb_t on_message)               \
    {                                                                                              \
        CONFIGURE(side, !on_message);                                                              \
        endpoint->on_message = on_message;                                                         \
        return DOCA_SUCCESS;                                                                       \
    }                                                                                              \
    doca_error_t doca_comch_##side##_task_send_alloc_init(                                         \
        struct doca_comch_##side *handle, struct doca_comch_connection *connection,                \
        const void *message, uint32_t length, struct doca_comch_task_send **sent)                  \
    {                                                                                              \
        ENTER(side);                                                                               \
        return allocate_send(endpoint, connection, message, length, sent);                         \
    }

ENDPOINT_CALLS(server, true)
ENDPOINT_CALLS(client, false)

doca_error_t doca_comch_server_create(struct doca_dev *device, struct doca_dev_rep *representor,
                                      const char *name, struct doca_comch_server **server)
{
    USE(device, doca_dev), USE(representor, doca_dev_rep);
    MAY_FAIL();
    *server = create_endpoint("doca_comch_server", device, representor->address, name);
    ((struct endpoint *)*server)->representor = representor;
    representor->users++;
    return DOCA_SUCCESS;
}

doca_error_t doca_comch_server_event_connection_status_changed_register(
    struct doca_comch_server *handle, doca_comch_event_connection_status_changed_cb_t on_connect,
    doca_comch_event_connection_status_changed_cb_t on_disconnect)
{
    CONFIGURE(server, !on_connect || !on_disconnect);
    endpoint->on_connect = on_connect;
    endpoint->on_disconnect = on_disconnect;
    return DOCA_SUCCESS;
}

doca_error_t doca_comch_server_disconnect(struct doca_comch_server *handle,
                                          struct doca_comch_connection *connection)
{
    USE(connection, doca_comch_connection);
    ENTER(server);
    REQUIRE(endpoint->context->state == DOCA_CTX_STATE_RUNNING, "the context is not running");
    REFUSE(draw(2), AGAIN);
    disconnect(endpoint, connection);
    return DOCA_SUCCESS;
}

doca_error_t doca_comch_client_create(struct doca_dev *device, const char *name,
                                      struct doca_comch_client **client)
{
    USE(device, doca_dev);
    MAY_FAIL();
    REFUSE(ON_DPU || !device->info->is_bluefield, NOT_SUPPORTED);
    *client = create_endpoint("doca_comch_client", device, device->info->address, name);
    return DOCA_SUCCESS;
}

doca_error_t doca_comch_client_get_connection(const struct doca_comch_client *handle,
                                              struct doca_comch_connection **connection)
{
    ENTER(client);
    REFUSE(endpoint->context->state != DOCA_CTX_STATE_RUNNING, BAD_STATE);
    *connection = endpoint->connections;
    return DOCA_SUCCESS;
}

doca_error_t doca_comch_connection_set_user_data(struct doca_comch_connection *connection,
                                                 union doca_data data)
{
    USE(connection, doca_comch_connection);
    MAY_FAIL();
    connection->data = data;
    return DOCA_SUCCESS;
}

union doca_data doca_comch_connection_get_user_data(const struct doca_comch_connection *connection)
{
    USE(connection, doca_comch_connection);
    return connection->data;
}

struct doca_task *doca_comch_task_send_as_task(struct doca_comch_task_send *sent)
{
    USE(sent, doca_task);
    REQUIRE(sent->task.context->behaviour == &COMCH, "wrong kind of task");
    return &sent->task;
}
