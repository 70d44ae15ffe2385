#ifndef STAND_IN_DOCA_LOG_H
#define STAND_IN_DOCA_LOG_H

#include <stdint.h>
#include <stdio.h>

#include <doca_error.h>

enum doca_log_level { DOCA_LOG_LEVEL_ERROR = 30, DOCA_LOG_LEVEL_WARNING = 40 };

struct doca_log_backend;

DOCA_EXPERIMENTAL
doca_error_t doca_log_backend_create_with_file_sdk(FILE *, struct doca_log_backend **);
DOCA_EXPERIMENTAL
doca_error_t doca_log_backend_set_sdk_level(struct doca_log_backend *, uint32_t);

#endif
