/* Local maps, inventories and buffers. */
#include "stand_in.h"

struct doca_buf_inventory {
    struct object object;
    size_t size, out;
    bool started;
};

#define CONFIGURE(map)                                                                             \
    USE(map, doca_mmap);                                                                           \
    MAY_FAIL();                                                                                    \
    REFUSE((map)->imported, NOT_PERMITTED);                                                        \
    REFUSE((map)->started, BAD_STATE)

doca_error_t doca_mmap_create(struct doca_mmap **map)
{
    MAY_FAIL();
    *map = NEW(doca_mmap);
    (*map)->access = DOCA_ACCESS_FLAG_LOCAL_READ_WRITE;
    return DOCA_SUCCESS;
}

doca_error_t doca_mmap_add_dev(struct doca_mmap *map, struct doca_dev *device)
{
    USE(device, doca_dev);
    CONFIGURE(map);
    REFUSE(map->device == device, ALREADY_EXIST);
    REQUIRE(!map->device, "the stand-in takes one device per map");
    map->device = device;
    device->users++;
    return DOCA_SUCCESS;
}

doca_error_t doca_mmap_set_memrange(struct doca_mmap *map, void *start, size_t size)
{
    CONFIGURE(map);
    REFUSE(map->start, NOT_PERMITTED);
    REFUSE(!start || !size, INVALID_VALUE);
    map->start = start;
    map->size = size;
    return DOCA_SUCCESS;
}

doca_error_t doca_mmap_set_permissions(struct doca_mmap *map, uint32_t access)
{
    CONFIGURE(map);
    REFUSE(access & DOCA_ACCESS_FLAG_PCI_READ_ONLY && access & DOCA_ACCESS_FLAG_PCI_READ_WRITE,
           INVALID_VALUE);
    map->access = access;
    return DOCA_SUCCESS;
}

doca_error_t doca_mmap_start(struct doca_mmap *map)
{
    CONFIGURE(map);
    REQUIRE(map->device && map->start, "the map lacks a device or a range");
    map->started = true;
    return DOCA_SUCCESS;
}

doca_error_t doca_mmap_get_memrange(const struct doca_mmap *map, void **start, size_t *size)
{
    USE(map, doca_mmap);
    MAY_FAIL();
    *start = map->start;
    *size = map->size;
    return DOCA_SUCCESS;
}

doca_error_t doca_mmap_destroy(struct doca_mmap *map)
{
    USE(map, doca_mmap);
    MAY_FAIL();
    REFUSE(map->buffers, NOT_PERMITTED);
    if (map->started && !map->imported)
        (void)*(volatile char *)map->start; /* faults if the memory went before its map */
    if (map->export)
        end_export(map);
    if (map->device)
        map->device->users--;
    destroy(map);
    return DOCA_SUCCESS;
}

doca_error_t doca_buf_inventory_create(size_t size, struct doca_buf_inventory **inventory)
{
    MAY_FAIL();
    *inventory = NEW(doca_buf_inventory);
    (*inventory)->size = size;
    return DOCA_SUCCESS;
}

doca_error_t doca_buf_inventory_start(struct doca_buf_inventory *inventory)
{
    USE(inventory, doca_buf_inventory);
    MAY_FAIL();
    inventory->started = true;
    return DOCA_SUCCESS;
}

doca_error_t doca_buf_inventory_destroy(struct doca_buf_inventory *inventory)
{
    USE(inventory, doca_buf_inventory);
    MAY_FAIL();
    REFUSE(inventory->out, IN_USE);
    destroy(inventory);
    return DOCA_SUCCESS;
}

static bool inside(const void *inner, size_t inner_size, const void *outer, size_t outer_size)
{
    size_t offset = (uintptr_t)inner - (uintptr_t)outer;
    return offset <= outer_size && inner_size <= outer_size - offset;
}

doca_error_t doca_buf_inventory_buf_get_by_args(struct doca_buf_inventory *inventory,
                                                struct doca_mmap *map, void *head, size_t length,
                                                void *data, size_t data_length,
                                                struct doca_buf **result)
{
    USE(inventory, doca_buf_inventory), USE(map, doca_mmap);
    MAY_FAIL();
    REQUIRE(inventory->started && map->started, "the inventory or the map is not started");
    REFUSE(!inside(head, length, map->start, map->size), INVALID_VALUE);
    REFUSE(inventory->out == inventory->size, NO_MEMORY);
    struct doca_buf *buffer = *result = NEW(doca_buf);
    *buffer = (struct doca_buf){buffer->object, inventory, map, .head = head, .length = length};
    inventory->out++;
    map->buffers++;
    return doca_buf_set_data(buffer, data, data_length);
}

#define USE_FREE(buffer)                                                                           \
    (USE(buffer, doca_buf), REQUIRE(!(buffer)->tasks, "a task uses the buffer"))

doca_error_t doca_buf_set_data(struct doca_buf *buffer, void *data, size_t length)
{
    USE_FREE(buffer);
    REQUIRE(inside(data, length, buffer->head, buffer->length), "data outside the window");
    buffer->data = data;
    buffer->data_length = length;
    return DOCA_SUCCESS;
}

doca_error_t doca_buf_get_data_len(const struct doca_buf *buffer, size_t *length)
{
    USE_FREE(buffer);
    *length = buffer->data_length;
    return DOCA_SUCCESS;
}

doca_error_t doca_buf_dec_refcount(struct doca_buf *buffer, uint16_t *count)
{
    USE_FREE(buffer);
    MAY_FAIL();
    if (count)
        *count = 1;
    buffer->inventory->out--;
    buffer->map->buffers--;
    destroy(buffer);
    return DOCA_SUCCESS;
}
