/* Linked into the sanitized daemon, around its arithmetic. With STAND_IN_SHOW_OVERLAP set, it logs
 * how many copies the stand-in has under way as each part begins. */
#include <stdio.h>
#include <stdlib.h>

int stand_in_copies_under_way(void);

#define WATCH(name)                                                                                \
    void __real_##name(void *work, float *rows, int first, int end);                               \
    void __wrap_##name(void *work, float *rows, int first, int end)                                \
    {                                                                                              \
        if (getenv("STAND_IN_SHOW_OVERLAP"))                                                       \
            fprintf(stderr, #name " beside %d copies\n", stand_in_copies_under_way());             \
        __real_##name(work, rows, first, end);                                                     \
    }

WATCH(push_part)
WATCH(forecast_part)
