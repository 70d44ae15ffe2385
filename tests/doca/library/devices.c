/* A host has a plain NIC and two BlueField functions; a DPU has one device, representing both. */
#include "stand_in.h"

static const char *const HOST_ADDRESSES[] = {"0000:01:00.0", "0000:3b:00.0", "0000:d8:00.0"};
static const char DPU_ADDRESS[] = "0000:03:00.0";

struct doca_devinfo_rep {
    struct object object;
    const char *address;
};

static struct doca_devinfo *describe(const char *address)
{
    struct doca_devinfo *info = NEW(doca_devinfo);
    info->address = address;
    info->is_bluefield = address != HOST_ADDRESSES[0];
    return info;
}

static doca_error_t compare(const char *own, const char *given, uint8_t *equal)
{
    REFUSE(strlen(given) != 7 && strlen(given) != 12, INVALID_VALUE);
    *equal = strcmp(own + 12 - strlen(given), given) == 0;
    return DOCA_SUCCESS;
}

doca_error_t doca_devinfo_create_list(struct doca_devinfo ***list, uint32_t *count)
{
    MAY_FAIL();
    *count = ON_DPU ? 1 : 3;
    *list = calloc(*count + 1, sizeof **list);
    for (uint32_t i = 0; i < *count; i++)
        (*list)[i] = describe(ON_DPU ? DPU_ADDRESS : HOST_ADDRESSES[i]);
    return DOCA_SUCCESS;
}

doca_error_t doca_devinfo_destroy_list(struct doca_devinfo **list)
{
    USE(list[0], doca_devinfo);
    MAY_FAIL();
    for (int i = 0; list[i]; i++)
        destroy(list[i]);
    free(list);
    return DOCA_SUCCESS;
}

doca_error_t doca_devinfo_is_equal_pci_addr(const struct doca_devinfo *info, const char *address,
                                            uint8_t *equal)
{
    USE(info, doca_devinfo);
    MAY_FAIL();
    return compare(info->address, address, equal);
}

doca_error_t doca_devinfo_get_pci_addr_str(const struct doca_devinfo *info, char *address)
{
    USE(info, doca_devinfo);
    MAY_FAIL();
    strcpy(address, info->address);
    return DOCA_SUCCESS;
}

doca_error_t doca_dev_open(struct doca_devinfo *info, struct doca_dev **device)
{
    USE(info, doca_devinfo);
    MAY_FAIL();
    *device = NEW(doca_dev);
    (*device)->info = describe(info->address);
    return DOCA_SUCCESS;
}

doca_error_t doca_dev_close(struct doca_dev *device)
{
    USE(device, doca_dev);
    MAY_FAIL();
    REFUSE(device->users, IN_USE);
    destroy(device->info);
    destroy(device);
    return DOCA_SUCCESS;
}

struct doca_devinfo *doca_dev_as_devinfo(const struct doca_dev *device)
{
    USE(device, doca_dev);
    return device->info;
}

doca_error_t doca_devinfo_rep_create_list(struct doca_dev *device, int filter,
                                          struct doca_devinfo_rep ***list, uint32_t *count)
{
    USE(device, doca_dev);
    MAY_FAIL();
    REFUSE(!ON_DPU || filter == DOCA_DEVINFO_REP_FILTER_EMULATED, NOT_SUPPORTED);
    *count = 2;
    *list = calloc(*count + 1, sizeof **list);
    for (uint32_t i = 0; i < *count; i++) {
        (*list)[i] = NEW(doca_devinfo_rep);
        (*list)[i]->address = HOST_ADDRESSES[1 + i];
    }
    return DOCA_SUCCESS;
}

doca_error_t doca_devinfo_rep_destroy_list(struct doca_devinfo_rep **list)
{
    USE(list[0], doca_devinfo_rep);
    MAY_FAIL();
    for (int i = 0; list[i]; i++)
        destroy(list[i]);
    free(list);
    return DOCA_SUCCESS;
}

doca_error_t doca_devinfo_rep_is_equal_pci_addr(const struct doca_devinfo_rep *info,
                                                const char *address, uint8_t *equal)
{
    USE(info, doca_devinfo_rep);
    MAY_FAIL();
    return compare(info->address, address, equal);
}

doca_error_t doca_devinfo_rep_get_pci_addr_str(const struct doca_devinfo_rep *info, char *address)
{
    USE(info, doca_devinfo_rep);
    MAY_FAIL();
    strcpy(address, info->address);
    return DOCA_SUCCESS;
}

doca_error_t doca_dev_rep_open(struct doca_devinfo_rep *info, struct doca_dev_rep **representor)
{
    USE(info, doca_devinfo_rep);
    MAY_FAIL();
    *representor = NEW(doca_dev_rep);
    (*representor)->address = info->address;
    return DOCA_SUCCESS;
}

doca_error_t doca_dev_rep_close(struct doca_dev_rep *representor)
{
    USE(representor, doca_dev_rep);
    MAY_FAIL();
    REFUSE(representor->users, IN_USE);
    destroy(representor);
    return DOCA_SUCCESS;
}
