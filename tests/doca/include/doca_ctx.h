#ifndef STAND_IN_DOCA_CTX_H
#define STAND_IN_DOCA_CTX_H

#include <doca_error.h>
#include <doca_types.h>

enum doca_ctx_states {
    DOCA_CTX_STATE_IDLE,
    DOCA_CTX_STATE_STARTING,
    DOCA_CTX_STATE_RUNNING,
    DOCA_CTX_STATE_STOPPING,
};

struct doca_ctx;

doca_error_t doca_ctx_start(struct doca_ctx *);
doca_error_t doca_ctx_stop(struct doca_ctx *);
doca_error_t doca_ctx_get_state(const struct doca_ctx *, enum doca_ctx_states *);

#endif
