/* Comch's objects. A server and a client are both endpoints, of different kinds. */
#ifndef STAND_IN_CHANNEL_H
#define STAND_IN_CHANNEL_H

#include "stand_in.h"

enum { LONGEST_MESSAGE = 4080, LONGEST_QUEUE = 2, MOST_SEND_TASKS = 2 };

struct endpoint {
    struct object object;
    struct doca_ctx *context;
    struct doca_dev_rep *representor; /* only a server has one */
    char name[48];
    int listener;
    uint32_t longest_message, queue;
    struct doca_comch_connection *connections;
    doca_comch_task_send_completion_cb_t on_sent, on_send_error;
    doca_comch_event_msg_recv_cb_t on_message;
    doca_comch_event_connection_status_changed_cb_t on_connect, on_disconnect;
};

struct doca_comch_connection {
    struct object object;
    int socket;
    uint32_t credits; /* free places in the peer's receive queue */
    bool peer_gone, send_failed;
    union doca_data data;
    struct doca_comch_connection *next;
};

struct doca_comch_task_send {
    struct doca_task task;
    struct doca_comch_connection *connection;
    const void *message;
    uint32_t length;
    bool delivered;
    uint8_t *as_submitted;
};

#pragma GCC visibility push(hidden)
extern const struct behaviour COMCH;
void disconnect(struct endpoint *endpoint, struct doca_comch_connection *connection);
#pragma GCC visibility pop

#endif
