#ifndef STAND_IN_DOCA_COMCH_H
#define STAND_IN_DOCA_COMCH_H

#include <doca_error.h>
#include <doca_types.h>

struct doca_comch_client;
struct doca_comch_connection;
struct doca_comch_event_connection_status_changed;
struct doca_comch_event_msg_recv;
struct doca_comch_server;
struct doca_comch_task_send;
struct doca_ctx;
struct doca_dev;
struct doca_dev_rep;
struct doca_devinfo;
struct doca_task;

typedef void (*doca_comch_task_send_completion_cb_t)(struct doca_comch_task_send *, union doca_data,
                                                     union doca_data);
typedef void (*doca_comch_event_msg_recv_cb_t)(struct doca_comch_event_msg_recv *, uint8_t *,
                                               uint32_t, struct doca_comch_connection *);
typedef void (*doca_comch_event_connection_status_changed_cb_t)(
    struct doca_comch_event_connection_status_changed *, struct doca_comch_connection *, uint8_t);

doca_error_t doca_comch_cap_get_max_clients(const struct doca_devinfo *, uint32_t *);
doca_error_t doca_comch_cap_get_max_msg_size(const struct doca_devinfo *, uint32_t *);
doca_error_t doca_comch_cap_get_max_recv_queue_size(const struct doca_devinfo *, uint32_t *);
doca_error_t doca_comch_cap_get_max_send_tasks(const struct doca_devinfo *, uint32_t *);
doca_error_t doca_comch_connection_set_user_data(struct doca_comch_connection *, union doca_data);
union doca_data doca_comch_connection_get_user_data(const struct doca_comch_connection *);
struct doca_task *doca_comch_task_send_as_task(struct doca_comch_task_send *);

doca_error_t doca_comch_cap_server_is_supported(const struct doca_devinfo *);
doca_error_t doca_comch_server_create(struct doca_dev *, struct doca_dev_rep *, const char *,
                                      struct doca_comch_server **);
doca_error_t doca_comch_server_destroy(struct doca_comch_server *);
struct doca_ctx *doca_comch_server_as_ctx(struct doca_comch_server *);
doca_error_t doca_comch_server_set_max_msg_size(struct doca_comch_server *, uint32_t);
doca_error_t doca_comch_server_set_recv_queue_size(struct doca_comch_server *, uint32_t);
doca_error_t doca_comch_server_task_send_set_conf(struct doca_comch_server *,
                                                  doca_comch_task_send_completion_cb_t,
                                                  doca_comch_task_send_completion_cb_t, uint32_t);
doca_error_t doca_comch_server_event_msg_recv_register(struct doca_comch_server *,
                                                       doca_comch_event_msg_recv_cb_t);
doca_error_t doca_comch_server_event_connection_status_changed_register(
    struct doca_comch_server *, doca_comch_event_connection_status_changed_cb_t,
    doca_comch_event_connection_status_changed_cb_t);
doca_error_t doca_comch_server_task_send_alloc_init(struct doca_comch_server *,
                                                    struct doca_comch_connection *, const void *,
                                                    uint32_t, struct doca_comch_task_send **);
doca_error_t doca_comch_server_disconnect(struct doca_comch_server *,
                                          struct doca_comch_connection *);

doca_error_t doca_comch_cap_client_is_supported(const struct doca_devinfo *);
doca_error_t doca_comch_client_create(struct doca_dev *, const char *, struct doca_comch_client **);
doca_error_t doca_comch_client_destroy(struct doca_comch_client *);
struct doca_ctx *doca_comch_client_as_ctx(struct doca_comch_client *);
doca_error_t doca_comch_client_set_max_msg_size(struct doca_comch_client *, uint32_t);
doca_error_t doca_comch_client_set_recv_queue_size(struct doca_comch_client *, uint32_t);
doca_error_t doca_comch_client_task_send_set_conf(struct doca_comch_client *,
                                                  doca_comch_task_send_completion_cb_t,
                                                  doca_comch_task_send_completion_cb_t, uint32_t);
doca_error_t doca_comch_client_event_msg_recv_register(struct doca_comch_client *,
                                                       doca_comch_event_msg_recv_cb_t);
doca_error_t doca_comch_client_get_connection(const struct doca_comch_client *,
                                              struct doca_comch_connection **);
doca_error_t doca_comch_client_task_send_alloc_init(struct doca_comch_client *,
                                                    struct doca_comch_connection *, const void *,
                                                    uint32_t, struct doca_comch_task_send **);

#endif
