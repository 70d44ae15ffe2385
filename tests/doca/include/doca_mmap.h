#ifndef STAND_IN_DOCA_MMAP_H
#define STAND_IN_DOCA_MMAP_H

#include <doca_error.h>
#include <doca_types.h>

struct doca_dev;
struct doca_devinfo;
struct doca_mmap;

doca_error_t doca_mmap_create(struct doca_mmap **);
doca_error_t doca_mmap_add_dev(struct doca_mmap *, struct doca_dev *);
doca_error_t doca_mmap_set_memrange(struct doca_mmap *, void *, size_t);
doca_error_t doca_mmap_set_permissions(struct doca_mmap *, uint32_t);
doca_error_t doca_mmap_start(struct doca_mmap *);
doca_error_t doca_mmap_export_pci(struct doca_mmap *, const struct doca_dev *, const void **,
                                  size_t *);
doca_error_t doca_mmap_create_from_export(const union doca_data *, const void *, size_t,
                                          struct doca_dev *, struct doca_mmap **);
doca_error_t doca_mmap_get_memrange(const struct doca_mmap *, void **, size_t *);
doca_error_t doca_mmap_destroy(struct doca_mmap *);
doca_error_t doca_mmap_cap_is_export_pci_supported(const struct doca_devinfo *, uint8_t *);

#endif
