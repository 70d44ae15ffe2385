#include "peers.h"

#include <string.h>

#include "../log.h"
#include "dma.h"

/* Callbacks only take notes here; the work is done outside the engine's progress. */
static struct peer {
    struct doca_comch_connection *connection; /* NULL once it may no longer be used */
    struct session *session;
    double last_heard;
    bool leaving, replying, sending;
    struct reply reply; /* must not change while it is being sent */
    uint32_t request_length;
    uint8_t request[MAX_MESSAGE_BYTES];
} peers[MAX_CLIENTS];

static size_t peers_end; /* none from here on has been used */

static struct peer *find(const struct doca_comch_connection *connection)
{
    for (size_t i = 0; i < peers_end; i++)
        if (peers[i].connection == connection)
            return &peers[i];
    return NULL;
}

static void on_connect(struct doca_comch_event_connection_status_changed *event,
                       struct doca_comch_connection *connection, uint8_t successful)
{
    (void)event;
    for (size_t i = 0; successful && i < MAX_CLIENTS; i++)
        if (!peers[i].connection && !peers[i].session && !peers[i].sending) {
            peers[i] = (struct peer){.connection = connection, .last_heard = now()};
            peers_end = i < peers_end ? peers_end : i + 1;
            return;
        }
}

static void on_disconnect(struct doca_comch_event_connection_status_changed *event,
                          struct doca_comch_connection *connection, uint8_t successful)
{
    (void)event, (void)successful;
    struct peer *peer = find(connection);
    if (peer) {
        peer->connection = NULL;
        peer->leaving = true;
    }
}

static void on_message(struct doca_comch_event_msg_recv *event, uint8_t *bytes, uint32_t length,
                       struct doca_comch_connection *connection)
{
    (void)event;
    struct peer *peer = find(connection);
    if (!peer)
        return;
    if (peer->request_length || length > sizeof peer->request) {
        peer->leaving = true; /* a client awaits each reply */
        return;
    }
    memcpy(peer->request, bytes, length);
    peer->request_length = length;
    peer->last_heard = now();
}

static void on_sent(struct doca_comch_task_send *send, union doca_data own, union doca_data unused)
{
    (void)unused;
    struct peer *peer = own.ptr;
    struct doca_task *task = doca_comch_task_send_as_task(send);
    peer->sending = false;
    peer->leaving |= doca_task_get_status(task) != DOCA_SUCCESS;
    doca_task_free(task);
}

bool peers_listen(struct doca_comch_server *server, uint32_t send_tasks)
{
    return OK(doca_comch_server_task_send_set_conf(server, on_sent, on_sent, send_tasks)) &&
           OK(doca_comch_server_event_msg_recv_register(server, on_message)) &&
           OK(doca_comch_server_event_connection_status_changed_register(server, on_connect,
                                                                         on_disconnect));
}

static void answer(struct peer *peer, struct service *service)
{
    if (!peer->session && !(peer->session = session_open(service, &DMA_LINK))) {
        peer->leaving = true;
        return;
    }
    peer->reply = session_answer(peer->session, peer->request, peer->request_length, -1);
    peer->request_length = 0;
    peer->replying = true;
    peer->last_heard = now();
}

static void send_reply(struct peer *peer, struct doca_comch_server *server)
{
    struct doca_comch_task_send *send;
    doca_error_t result = doca_comch_server_task_send_alloc_init(
        server, peer->connection, &peer->reply, sizeof peer->reply, &send);
    if (result == DOCA_ERROR_NO_MEMORY)
        return; /* the pool refills as other sends complete */
    if (succeeded(result, "doca_comch_server_task_send_alloc_init")) {
        struct doca_task *task = doca_comch_task_send_as_task(send);
        doca_task_set_user_data(task, (union doca_data){.ptr = peer});
        peer->sending = OK(doca_task_submit(task));
        if (!peer->sending)
            doca_task_free(task);
    }
    if (!peer->sending)
        log_line("cannot reply: %s", last_failure());
    peer->replying = false;
    peer->leaving = !peer->sending;
}

static void end_session(struct peer *peer)
{
    if (peer->session)
        session_close(peer->session);
    peer->session = NULL;
}

static void dismiss(struct peer *peer, struct doca_comch_server *server)
{
    end_session(peer);
    if (peer->connection && !peer->sending &&
        doca_comch_server_disconnect(server, peer->connection) != DOCA_ERROR_AGAIN)
        peer->connection = NULL;
}

bool peers_serve(struct doca_comch_server *server, struct service *service, double lease)
{
    bool asked = false;
    for (struct peer *peer = peers; peer < peers + peers_end; peer++) {
        if (!peer->leaving && !peer->replying && !peer->sending && peer->request_length) {
            answer(peer, service);
            asked = true;
        }
        if (!peer->leaving && peer->replying)
            send_reply(peer, server);
        /* A disconnect event cannot be counted on, so silence ends a session too. */
        if (peer->leaving || now() - peer->last_heard > lease) {
            peer->leaving = true;
            dismiss(peer, server);
        } else if (peer->session && session_is_over(peer->session)) {
            end_session(peer); /* the connection stays, so that the last reply gets through */
        }
    }
    return asked;
}

void peers_forget(void)
{
    for (size_t i = 0; i < peers_end; i++) {
        end_session(&peers[i]);
        peers[i] = (struct peer){0};
    }
    peers_end = 0;
}
