/* The SDK's own log, which is silent until a program gives it a file and a level. */
#include "stand_in.h"

static struct doca_log_backend {
    FILE *file;
    uint32_t level;
} only;

doca_error_t doca_log_backend_create_with_file_sdk(FILE *file, struct doca_log_backend **backend)
{
    MAY_FAIL();
    REQUIRE(!only.file, "a second backend, which nothing can destroy");
    only.file = file;
    *backend = &only;
    return DOCA_SUCCESS;
}

doca_error_t doca_log_backend_set_sdk_level(struct doca_log_backend *backend, uint32_t level)
{
    REQUIRE(backend == &only, "null or wrong kind of handle");
    MAY_FAIL();
    backend->level = level;
    return DOCA_SUCCESS;
}

void log_failure(const char *name)
{
    if (only.level >= DOCA_LOG_LEVEL_ERROR)
        fprintf(only.file, "[DOCA][ERR] %s failed\n", name);
}
