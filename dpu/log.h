#ifndef SNIMPI_LOG_H
#define SNIMPI_LOG_H

#include <stdio.h>

/* One line on standard error; the journal adds the time. */
#define log_line(format, ...) fprintf(stderr, "snimpi-dpu: " format "\n", __VA_ARGS__)

#endif
