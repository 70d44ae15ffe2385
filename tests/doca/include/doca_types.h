#ifndef STAND_IN_DOCA_TYPES_H
#define STAND_IN_DOCA_TYPES_H

#include <stddef.h>
#include <stdint.h>

union doca_data {
    void *ptr;
    uint64_t u64;
};

enum doca_access_flag {
    DOCA_ACCESS_FLAG_LOCAL_READ_ONLY = 0,
    DOCA_ACCESS_FLAG_LOCAL_READ_WRITE = 1,
    DOCA_ACCESS_FLAG_PCI_READ_ONLY = 16,
    DOCA_ACCESS_FLAG_PCI_READ_WRITE = 32,
};

typedef int doca_notification_handle_t;

#endif
