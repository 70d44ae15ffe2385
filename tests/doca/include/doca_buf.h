#ifndef STAND_IN_DOCA_BUF_H
#define STAND_IN_DOCA_BUF_H

#include <doca_error.h>
#include <doca_types.h>

struct doca_buf;

doca_error_t doca_buf_set_data(struct doca_buf *, void *, size_t);
doca_error_t doca_buf_get_data_len(const struct doca_buf *, size_t *);
doca_error_t doca_buf_dec_refcount(struct doca_buf *, uint16_t *);

#endif
