#ifndef STAND_IN_DOCA_COMPAT_H
#define STAND_IN_DOCA_COMPAT_H

#ifdef DOCA_ALLOW_EXPERIMENTAL_API
#define DOCA_EXPERIMENTAL
#else
#define DOCA_EXPERIMENTAL __attribute__((deprecated("experimental")))
#endif

#endif
