#ifndef STAND_IN_DOCA_PE_H
#define STAND_IN_DOCA_PE_H

#include <doca_error.h>
#include <doca_types.h>

struct doca_ctx;
struct doca_pe;
struct doca_task;

doca_error_t doca_pe_create(struct doca_pe **);
doca_error_t doca_pe_destroy(struct doca_pe *);
doca_error_t doca_pe_connect_ctx(struct doca_pe *, struct doca_ctx *);
uint8_t doca_pe_progress(struct doca_pe *);
doca_error_t doca_pe_get_notification_handle(const struct doca_pe *, doca_notification_handle_t *);
doca_error_t doca_task_submit(struct doca_task *);
doca_error_t doca_task_try_submit(struct doca_task *);
void doca_task_free(struct doca_task *);
doca_error_t doca_task_get_status(const struct doca_task *);
void doca_task_set_user_data(struct doca_task *, union doca_data);

#endif
