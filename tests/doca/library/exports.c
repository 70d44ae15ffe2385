/* Memory across processes. A thread of the exporter plays the PCI bus, one socket per copy, so the
 * importer never has the memory mapped, and loses it when the export or its process ends. */
#include "stand_in.h"

struct descriptor {
    char name[48];
    char *start;
    size_t size;
    uint64_t access;
    uint8_t filler[240];
    uint64_t checksum;
};

struct export {
    struct descriptor descriptor;
    pthread_t thread;
    pthread_mutex_t lock;
    int listener, copying;
    bool ended;
};

struct transfer {
    char *address;
    size_t size, write;
};

static uint64_t checksum(const struct descriptor *descriptor)
{
    uint64_t sum = 1;
    for (size_t i = 0; i < offsetof(struct descriptor, checksum); i++)
        sum = sum * 1099511628211u + ((const uint8_t *)descriptor)[i];
    return sum;
}

static bool move(int file, void *bytes, size_t size, bool sending)
{
    for (char *at = bytes, *end = at + size; at < end;) {
        ssize_t moved = sending ? send(file, at, end - at, MSG_NOSIGNAL) : read(file, at, end - at);
        if (moved <= 0)
            return false;
        at += moved;
    }
    return true;
}

/* Note the copy that `end_export` would have to break off; false if it has come already. */
static bool set_copying(struct export *export, int file)
{
    pthread_mutex_lock(&export->lock);
    export->copying = file;
    bool ended = export->ended;
    pthread_mutex_unlock(&export->lock);
    return !ended;
}

static void *serve_copies(void *argument)
{
    struct export *export = argument;
    for (int file; (file = accept4(export->listener, NULL, NULL, SOCK_CLOEXEC)) >= 0; close(file)) {
        struct transfer transfer;
        if (set_copying(export, file) && move(file, &transfer, sizeof transfer, false) &&
            move(file, transfer.address, transfer.size, !transfer.write))
            move(file, "!", 1, true);
        set_copying(export, -1);
    }
    return NULL;
}

bool copy_remote(const struct doca_mmap *map, char *address, void *local, size_t size, bool write)
{
    int file = connect_to(map->name, SOCK_STREAM);
    if (file < 0)
        return false;
    char receipt;
    struct transfer transfer = {address, size, write};
    bool done = move(file, &transfer, sizeof transfer, true) &&
                move(file, local, size, write) && move(file, &receipt, 1, false);
    close(file);
    return done;
}

static struct export *begin_export(struct doca_mmap *map)
{
    struct export *export = calloc(1, sizeof *export);
    struct descriptor *descriptor = &export->descriptor;
    *descriptor =
        (struct descriptor){.start = map->start, .size = map->size, .access = map->access};
    snprintf(descriptor->name, sizeof descriptor->name, "export-%d-%p", getpid(), (void *)map);
    descriptor->checksum = checksum(descriptor);
    export->copying = -1;
    export->listener = listen_at(descriptor->name, SOCK_STREAM);
    pthread_mutex_init(&export->lock, NULL);
    pthread_create(&export->thread, NULL, serve_copies, export);
    return export;
}

void end_export(struct doca_mmap *map)
{
    struct export *export = map->export;
    pthread_mutex_lock(&export->lock);
    export->ended = true;
    shutdown(export->listener, SHUT_RDWR);
    shutdown(export->copying, SHUT_RDWR);
    pthread_mutex_unlock(&export->lock);
    pthread_join(export->thread, NULL);
    close(export->listener);
    memset(&export->descriptor, POISON, sizeof export->descriptor);
}

doca_error_t doca_mmap_cap_is_export_pci_supported(const struct doca_devinfo *info, uint8_t *able)
{
    USE(info, doca_devinfo);
    MAY_FAIL();
    *able = info->is_bluefield;
    return DOCA_SUCCESS;
}

doca_error_t doca_mmap_export_pci(struct doca_mmap *map, const struct doca_dev *device,
                                  const void **descriptor, size_t *length)
{
    USE(map, doca_mmap), USE(device, doca_dev);
    MAY_FAIL();
    uint32_t over_pci = DOCA_ACCESS_FLAG_PCI_READ_ONLY | DOCA_ACCESS_FLAG_PCI_READ_WRITE;
    REFUSE(!map->started || map->imported || !(map->access & over_pci), NOT_PERMITTED);
    REFUSE(map->device != device, NOT_FOUND);
    if (!map->export)
        map->export = begin_export(map);
    *descriptor = &map->export->descriptor;
    *length = sizeof map->export->descriptor;
    return DOCA_SUCCESS;
}

doca_error_t doca_mmap_create_from_export(const union doca_data *data, const void *bytes,
                                          size_t length, struct doca_dev *device,
                                          struct doca_mmap **result)
{
    (void)data;
    USE(device, doca_dev);
    MAY_FAIL();
    struct descriptor descriptor;
    REFUSE(length != sizeof descriptor, INVALID_VALUE);
    memcpy(&descriptor, bytes, length);
    REFUSE(descriptor.checksum != checksum(&descriptor), INVALID_VALUE);
    struct doca_mmap *map = *result = NEW(doca_mmap);
    *map = (struct doca_mmap){map->object, device, descriptor.start, descriptor.size,
                              (uint32_t)descriptor.access, .started = true, .imported = true};
    memcpy(map->name, descriptor.name, sizeof map->name);
    device->users++;
    return DOCA_SUCCESS;
}
