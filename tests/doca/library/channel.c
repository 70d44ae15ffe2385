/* Comch's traffic, over a socket per connection. A packet's first byte is its type. */
#include "channel.h"

#include <errno.h>

enum { CREDIT, MESSAGE };

static bool grant(struct doca_comch_connection *connection, uint32_t credits)
{
    return send(connection->socket, (uint8_t[]){CREDIT, (uint8_t)credits}, 2, MSG_NOSIGNAL) > 0;
}

static struct doca_comch_connection *add_connection(struct endpoint *endpoint, int socket)
{
    struct doca_comch_connection *connection = NEW(doca_comch_connection);
    connection->socket = socket;
    connection->next = endpoint->connections;
    grant(connection, endpoint->queue);
    return endpoint->connections = connection;
}

static void hang_up(struct endpoint *endpoint, struct doca_comch_connection *connection)
{
    struct doca_comch_connection **link = &endpoint->connections;
    while (*link != connection)
        link = &(*link)->next;
    *link = connection->next;
    close(connection->socket);
    connection->peer_gone = true;
    destroy(connection);
}

static void fail_to_send(struct doca_ctx *context)
{
    if (!setting_is("STAND_IN_VANISHING", "silent"))
        context->state = DOCA_CTX_STATE_STOPPING;
}

/* It tells the peer by a message, which fails like any other if the peer has gone. */
void disconnect(struct endpoint *endpoint, struct doca_comch_connection *connection)
{
    if (!grant(connection, 0))
        fail_to_send(endpoint->context);
    hang_up(endpoint, connection);
}

static doca_error_t start(struct doca_ctx *context)
{
    struct endpoint *endpoint = context->owner;
    REQUIRE(endpoint->on_message, "no receive callback");
    if (endpoint->representor) {
        REQUIRE(endpoint->on_connect, "no connection callbacks");
        endpoint->listener = listen_at(endpoint->name, SOCK_SEQPACKET | SOCK_NONBLOCK);
        return endpoint->listener < 0 ? DOCA_ERROR_IN_USE : DOCA_SUCCESS;
    }
    int socket = connect_to(endpoint->name, SOCK_SEQPACKET | SOCK_NONBLOCK);
    REFUSE(socket < 0 && setting_is("STAND_IN_NO_SERVER", "error"), CONNECTION_ABORTED);
    if (socket >= 0)
        add_connection(endpoint, socket);
    return DOCA_ERROR_IN_PROGRESS;
}

static void halt(struct doca_ctx *context)
{
    struct endpoint *endpoint = context->owner;
    while (endpoint->connections)
        hang_up(endpoint, endpoint->connections);
    if (endpoint->representor)
        close(endpoint->listener);
}

static bool admit(struct endpoint *endpoint)
{
    int socket = accept4(endpoint->listener, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket >= 0)
        endpoint->on_connect(NULL, add_connection(endpoint, socket), 1);
    return socket >= 0;
}

static bool notice_loss(struct endpoint *endpoint, struct doca_comch_connection *connection)
{
    bool silent =
        setting_is("STAND_IN_VANISHING", "silent") || setting_is("STAND_IN_VANISHING", "fatal");
    if (silent && !connection->send_failed)
        return false;
    if (endpoint->representor) {
        endpoint->on_disconnect(NULL, connection, 1);
        if (!connection->object.dead)
            hang_up(endpoint, connection);
    } else {
        endpoint->context->state = DOCA_CTX_STATE_STOPPING;
    }
    return true;
}

static bool receive(struct endpoint *endpoint, struct doca_comch_connection *connection)
{
    static _Thread_local _Alignas(8) uint8_t packet[1 + LONGEST_MESSAGE];
    ssize_t length = recv(connection->socket, packet, sizeof packet, 0);
    if (length < 0 && (errno == EAGAIN || errno == ECONNRESET)) /* packets may follow a reset */
        return false;
    if (length <= 0) {
        connection->peer_gone = true;
        return notice_loss(endpoint, connection);
    }
    if (packet[0] == CREDIT) {
        connection->credits += packet[1];
        endpoint->context->state = DOCA_CTX_STATE_RUNNING; /* which ends a client's start */
        return true;
    }
    REQUIRE(length - 1 <= endpoint->longest_message, "a message past the receiver's size");
    grant(connection, 1);
    endpoint->on_message(NULL, packet + 1, (uint32_t)length - 1, connection);
    memset(packet, POISON, sizeof packet);
    return true;
}

/* Delivery and completion are separate steps, so that an answer can overtake the completion. */
static bool advance_send(struct doca_ctx *context)
{
    struct doca_comch_task_send *sent = (void *)random_task(context);
    if (!sent)
        return false;
    struct doca_comch_connection *connection = sent->connection;
    for (sent = (void *)context->in_flight; sent->connection != connection;)
        sent = (void *)sent->task.next;
    if (sent->delivered) {
        if (draw(2))
            return false;
        complete(&sent->task, DOCA_SUCCESS);
        return true;
    }
    if (!connection->credits && !connection->peer_gone)
        return false;
    sent->delivered =
        !connection->peer_gone && !injected("send_task") &&
        send(connection->socket, sent->as_submitted, 1 + sent->length, MSG_NOSIGNAL) > 0;
    if (sent->delivered) {
        connection->credits--;
        return true;
    }
    connection->send_failed = true;
    fail_to_send(context);
    complete(&sent->task, DOCA_ERROR_IO_FAILED);
    return true;
}

static bool step(struct doca_ctx *context)
{
    struct endpoint *endpoint = context->owner;
    if (!endpoint->representor && !endpoint->connections) {
        if (setting_is("STAND_IN_NO_SERVER", "hang"))
            return false;
        context->state = DOCA_CTX_STATE_IDLE;
        return true;
    }
    if ((endpoint->representor && admit(endpoint)) || (draw(2) && advance_send(context)))
        return true;
    for (struct doca_comch_connection *each = endpoint->connections; each; each = each->next)
        if (draw(4) && receive(endpoint, each))
            return true;
    return advance_send(context);
}

static void take(struct doca_task *task)
{
    struct doca_comch_task_send *sent = (void *)task;
    USE(sent->connection, doca_comch_connection);
    sent->delivered = false;
    sent->as_submitted = malloc(1 + sent->length);
    sent->as_submitted[0] = MESSAGE;
    memcpy(sent->as_submitted + 1, sent->message, sent->length);
}

static void call_back(struct doca_task *task, bool ok)
{
    struct doca_comch_task_send *sent = (void *)task;
    struct endpoint *endpoint = task->context->owner;
    REQUIRE(!memcmp(sent->as_submitted + 1, sent->message, sent->length),
            "the message changed in flight");
    free(sent->as_submitted);
    (ok ? endpoint->on_sent : endpoint->on_send_error)(sent, task->data, (union doca_data){0});
}

const struct behaviour COMCH = {start, step, halt, NULL, take, call_back, false};
