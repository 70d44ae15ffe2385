#ifndef STAND_IN_DOCA_BUF_INVENTORY_H
#define STAND_IN_DOCA_BUF_INVENTORY_H

#include <doca_error.h>
#include <doca_types.h>

struct doca_buf;
struct doca_buf_inventory;
struct doca_mmap;

doca_error_t doca_buf_inventory_create(size_t, struct doca_buf_inventory **);
doca_error_t doca_buf_inventory_start(struct doca_buf_inventory *);
doca_error_t doca_buf_inventory_destroy(struct doca_buf_inventory *);
doca_error_t doca_buf_inventory_buf_get_by_args(struct doca_buf_inventory *, struct doca_mmap *,
                                                void *, size_t, void *, size_t, struct doca_buf **);

static inline doca_error_t doca_buf_inventory_buf_get_by_addr(struct doca_buf_inventory *pool,
                                                              struct doca_mmap *map, void *at,
                                                              size_t size, struct doca_buf **buffer)
{
    return doca_buf_inventory_buf_get_by_args(pool, map, at, size, at, 0, buffer);
}

static inline doca_error_t doca_buf_inventory_buf_get_by_data(struct doca_buf_inventory *pool,
                                                              struct doca_mmap *map, void *at,
                                                              size_t size, struct doca_buf **buffer)
{
    return doca_buf_inventory_buf_get_by_args(pool, map, at, size, at, size, buffer);
}

#endif
