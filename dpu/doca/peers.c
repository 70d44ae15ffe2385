#include "peers.h"

#include <stdlib.h>
#include <string.h>

#include "../log.h"
#include "dma.h"

/* Callbacks only take notes here; the work is done outside the engine's progress. */
static struct peer {
    struct peer *next;
    struct doca_comch_connection *connection; /* NULL once it may no longer be used */
    struct session *session;
    uint64_t key;       /* by which the client can claim its session again; 0 if it gave none */
    struct reply last;  /* the session's latest, in case it was lost */
    struct reply reply; /* must not change while it is being sent */
    double last_heard;
    bool ended;  /* it has no session, and gets none */
    bool broken; /* the connection is of no more use */
    bool replying, sending;
    uint32_t request_length;
    uint8_t request[MAX_MESSAGE_BYTES];
} *peers;

static uint32_t client_limit;

#define FOR_EACH(each) for (struct peer *each = peers; each; each = each->next)

static struct peer *find(const struct doca_comch_connection *connection)
{
    FOR_EACH(peer)
        if (peer->connection == connection)
            return peer;
    return NULL;
}

static void on_connect(struct doca_comch_event_connection_status_changed *event,
                       struct doca_comch_connection *connection, uint8_t successful)
{
    (void)event;
    struct peer *peer = successful ? malloc(sizeof *peer) : NULL;
    if (peer) {
        *peer = (struct peer){.next = peers, .connection = connection, .last_heard = now()};
        peers = peer;
    }
}

static void on_disconnect(struct doca_comch_event_connection_status_changed *event,
                          struct doca_comch_connection *connection, uint8_t successful)
{
    (void)event, (void)successful;
    struct peer *peer = find(connection);
    if (peer)
        peer->connection = NULL;
}

static void on_message(struct doca_comch_event_msg_recv *event, uint8_t *bytes, uint32_t length,
                       struct doca_comch_connection *connection)
{
    (void)event;
    struct peer *peer = find(connection);
    if (!peer)
        return;
    peer->last_heard = now();
    if (request_in(bytes, length).operation == OP_WAITING)
        return;
    if (peer->request_length || length > sizeof peer->request) {
        peer->broken = true; /* a client awaits each reply */
        return;
    }
    memcpy(peer->request, bytes, length);
    peer->request_length = length;
}

static void on_sent(struct doca_comch_task_send *send, union doca_data own, union doca_data unused)
{
    (void)unused;
    struct peer *peer = own.ptr;
    struct doca_task *task = doca_comch_task_send_as_task(send);
    peer->sending = false;
    peer->broken |= doca_task_get_status(task) != DOCA_SUCCESS;
    doca_task_free(task);
}

bool peers_listen(struct doca_comch_server *server, uint32_t send_tasks, uint32_t most_clients)
{
    client_limit = most_clients ? most_clients : UINT32_MAX;
    return OK(doca_comch_server_task_send_set_conf(server, on_sent, on_sent, send_tasks)) &&
           OK(doca_comch_server_event_msg_recv_register(server, on_message)) &&
           OK(doca_comch_server_event_connection_status_changed_register(server, on_connect,
                                                                         on_disconnect));
}

struct census {
    uint32_t connections, sessions, clients; /* a client has both */
};

static struct census count_peers(void)
{
    struct census counted = {0};
    FOR_EACH(peer) {
        counted.connections += peer->connection != NULL;
        counted.sessions += peer->session != NULL;
        counted.clients += peer->connection && peer->session;
    }
    return counted;
}

static void end_session(struct peer *peer)
{
    if (peer->session)
        session_close(peer->session);
    peer->session = NULL;
    peer->ended = true;
}

/* Give a peer the session that its key names or, unless it is returning, a new one. */
static enum status admit(struct peer *peer, struct service *service, uint64_t key, bool returning)
{
    peer->key = key;
    FOR_EACH(former)
        if (key && former->key == key && former->session) {
            peer->session = former->session;
            peer->last = former->last;
            former->session = NULL;
            former->ended = true;
            return STATUS_OK;
        }
    if (returning)
        return STATUS_NO_SESSION;
    if (count_peers().clients >= client_limit) {
        log_line("refused a client: the card allows %u", client_limit);
        return STATUS_FULL;
    }
    peer->session = session_open(service, &DMA_LINK);
    return peer->session ? STATUS_OK : STATUS_NO_MEMORY;
}

/* A killed job says nothing, and the next one cannot wait out the lease for its memory. */
static bool free_the_dead(const struct peer *asking)
{
    bool freed = false;
    FOR_EACH(peer)
        if (peer != asking && peer->session && session_is_orphaned(peer->session)) {
            end_session(peer);
            freed = true;
        }
    return freed;
}

static struct reply answer(struct peer *peer, struct service *service)
{
    struct request request = request_in(peer->request, peer->request_length);
    bool joining = request.operation == OP_JOIN && request.version == PROTOCOL_VERSION;
    if (peer->ended)
        return reply_to(&request, STATUS_NO_SESSION);
    if (!peer->session) {
        uint64_t key = joining ? request.offset : 0;
        enum status status = admit(peer, service, key, joining && request.number);
        peer->ended = status != STATUS_OK;
        if (joining || peer->ended)
            return reply_to(&request, status);
    }
    if (peer->key && peer->last.magic && peer->last.sequence == request.sequence)
        return peer->last;
    do
        peer->last = session_answer(peer->session, peer->request, peer->request_length, -1);
    while (peer->last.status == STATUS_NO_MEMORY && free_the_dead(peer));
    return peer->last;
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
    peer->broken = !peer->sending;
}

static void serve(struct peer *peer, struct doca_comch_server *server, struct service *service)
{
    if (!peer->replying && !peer->sending && peer->request_length) {
        peer->reply = answer(peer, service);
        peer->request_length = 0;
        peer->replying = true;
        peer->last_heard = now();
    }
    if (peer->replying)
        send_reply(peer, server);
}

/* A disconnect is a message, and one to a dead peer can stop the server. So it is put off until
 * that would disturb nobody, or the connection's place is needed. */
static void disconnect_one(struct doca_comch_server *server, double silent_since)
{
    struct census counted = count_peers();
    FOR_EACH(peer) {
        bool harmless = !counted.sessions && peer->last_heard < silent_since;
        bool due = peer->ended && (harmless || counted.connections >= client_limit);
        if (peer->connection && !peer->sending && (peer->broken || (due && !peer->replying))) {
            if (doca_comch_server_disconnect(server, peer->connection) != DOCA_ERROR_AGAIN)
                peer->connection = NULL;
            return;
        }
    }
}

static void free_the_departed(void)
{
    for (struct peer **link = &peers, *peer; (peer = *link);)
        if (peer->connection || peer->session || peer->sending) {
            link = &peer->next;
        } else {
            *link = peer->next;
            free(peer);
        }
}

bool peers_serve(struct doca_comch_server *server, struct service *service, double lease)
{
    double silent_since = now() - lease;
    FOR_EACH(peer) {
        if (peer->connection && !peer->broken)
            serve(peer, server, service);
        /* A disconnect event cannot be counted on, so silence ends a session too. */
        if (peer->last_heard < silent_since || (!peer->connection && !peer->key) ||
            (peer->session && session_is_over(peer->session)))
            end_session(peer);
    }
    disconnect_one(server, silent_since);
    free_the_departed();
    return count_peers().clients;
}

void peers_lose_connections(void)
{
    FOR_EACH(peer)
        peer->connection = NULL;
}

void peers_forget(void)
{
    FOR_EACH(peer)
        end_session(peer);
    free_the_departed();
}
