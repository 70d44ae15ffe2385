/* The DPU's copies to and from the windows that its host exports. */
#ifndef SNIMPI_DOCA_DMA_H
#define SNIMPI_DOCA_DMA_H

#include "../link.h"
#include "common.h"

/* Usable between `dma_open` and `dma_close`. */
extern const struct link DMA_LINK;

/* Each copy must end within `deadline` seconds. Close it even if this fails. */
bool dma_open(struct doca_dev *device, double deadline);

/* After all windows are detached. */
void dma_close(void);

#endif
