#ifndef STAND_IN_DOCA_VERSION_H
#define STAND_IN_DOCA_VERSION_H

#ifndef DOCA_VERSION_MAJOR /* a test may name another */
#define DOCA_VERSION_MAJOR 3
#define DOCA_VERSION_MINOR 0
#endif
#define DOCA_VERSION_PATCH 0
#define DOCA_VERSION_STRING "3.0.0 (stand-in)"

#endif
