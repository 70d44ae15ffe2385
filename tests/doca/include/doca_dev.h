#ifndef STAND_IN_DOCA_DEV_H
#define STAND_IN_DOCA_DEV_H

#include <doca_error.h>
#include <doca_types.h>

#define DOCA_DEVINFO_PCI_ADDR_SIZE 13
#define DOCA_DEVINFO_REP_PCI_ADDR_SIZE 13

enum doca_devinfo_rep_filter {
    DOCA_DEVINFO_REP_FILTER_ALL = 0,
    DOCA_DEVINFO_REP_FILTER_NET = 2,
    DOCA_DEVINFO_REP_FILTER_EMULATED = 4,
};

struct doca_dev;
struct doca_dev_rep;
struct doca_devinfo;
struct doca_devinfo_rep;

doca_error_t doca_devinfo_create_list(struct doca_devinfo ***, uint32_t *);
doca_error_t doca_devinfo_destroy_list(struct doca_devinfo **);
doca_error_t doca_devinfo_is_equal_pci_addr(const struct doca_devinfo *, const char *, uint8_t *);
doca_error_t doca_devinfo_get_pci_addr_str(const struct doca_devinfo *, char *);
doca_error_t doca_dev_open(struct doca_devinfo *, struct doca_dev **);
doca_error_t doca_dev_close(struct doca_dev *);
struct doca_devinfo *doca_dev_as_devinfo(const struct doca_dev *);
doca_error_t doca_devinfo_rep_create_list(struct doca_dev *, int, struct doca_devinfo_rep ***,
                                          uint32_t *);
doca_error_t doca_devinfo_rep_destroy_list(struct doca_devinfo_rep **);
doca_error_t doca_devinfo_rep_is_equal_pci_addr(const struct doca_devinfo_rep *, const char *,
                                                uint8_t *);
doca_error_t doca_devinfo_rep_get_pci_addr_str(const struct doca_devinfo_rep *, char *);
doca_error_t doca_dev_rep_open(struct doca_devinfo_rep *, struct doca_dev_rep **);
doca_error_t doca_dev_rep_close(struct doca_dev_rep *);

#endif
