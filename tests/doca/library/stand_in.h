/* What the parts of the stand-in share. ../README.md lists its rules and settings. */
#ifndef STAND_IN_H
#define STAND_IN_H

#define _GNU_SOURCE
#define DOCA_ALLOW_EXPERIMENTAL_API
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include <doca_buf.h>
#include <doca_buf_inventory.h>
#include <doca_comch.h>
#include <doca_ctx.h>
#include <doca_dev.h>
#include <doca_dma.h>
#include <doca_log.h>
#include <doca_mmap.h>
#include <doca_pe.h>

#pragma GCC visibility push(hidden)

enum { POISON = 0xff }; /* as floats, NaN */

/* Heads every object. Its memory is never reused, so a stale handle is always caught. */
struct object {
    const char *kind;
    bool dead;
    pthread_t thread;
    struct object *next;
};

void *create(size_t size, const char *kind);
void destroy(void *object);
void check_handle(const void *object, const char *kind, const char *function);
_Noreturn void broken_rule(const char *function, const char *rule);

#define NEW(type) ((struct type *)create(sizeof(struct type), #type))
#define USE(object, type) check_handle(object, #type, __func__)
#define REQUIRE(condition, rule) ((condition) ? (void)0 : broken_rule(__func__, rule))
#define REFUSE(condition, error)                                                                   \
    do {                                                                                           \
        if (condition)                                                                             \
            return DOCA_ERROR_##error;                                                             \
    } while (0)

/* Count a call or event, and say whether the test wants this one to fail. */
bool injected(const char *name);
extern doca_error_t injected_error;
#define MAY_FAIL()                                                                                 \
    do {                                                                                           \
        if (injected(__func__))                                                                    \
            return injected_error;                                                                 \
    } while (0)

void log_failure(const char *name);

bool setting_is(const char *name, const char *value);
unsigned long setting(const char *name, unsigned long otherwise);
unsigned draw(unsigned below);
#define ON_DPU setting_is("STAND_IN_ROLE", "dpu")

/* Unix sockets, named within this test's own fabric; -1 on failure. */
int listen_at(const char *name, int type);
int connect_to(const char *name, int type);

struct doca_devinfo {
    struct object object;
    const char *address;
    bool is_bluefield;
};

struct doca_dev {
    struct object object;
    struct doca_devinfo *info;
    int users;
};

struct doca_dev_rep {
    struct object object;
    const char *address;
    int users;
};

/* What differs between DMA and Comch. */
struct behaviour {
    doca_error_t (*start)(struct doca_ctx *);
    bool (*step)(struct doca_ctx *);                /* at most one callback */
    void (*halt)(struct doca_ctx *);                /* on becoming idle */
    bool (*is_well_formed)(struct doca_task *);     /* as try_submit judges */
    void (*take)(struct doca_task *);               /* on submit */
    void (*call_back)(struct doca_task *, bool ok); /* on completion */
    bool stops_at_once;
};

struct doca_ctx {
    struct object object;
    const struct behaviour *behaviour;
    void *owner;
    struct doca_dev *device;
    struct doca_pe *engine;
    enum doca_ctx_states state;
    uint32_t pool, allocated;
    struct doca_task *in_flight; /* oldest first */
    struct doca_ctx *next;       /* of its engine */
};

/* Heads both kinds of task. */
struct doca_task {
    struct object object;
    struct doca_ctx *context;
    union doca_data data;
    doca_error_t status;
    bool in_flight;
    struct doca_task *next;
};

struct doca_ctx *create_context(const struct behaviour *, void *owner, struct doca_dev *);
doca_error_t destroy_context(struct doca_ctx *context);
doca_error_t allocate_task(struct doca_ctx *context, size_t size, void *result);
struct doca_task *random_task(struct doca_ctx *context);
void complete(struct doca_task *task, doca_error_t status);
#define REQUIRE_IDLE(context) REFUSE((context)->state != DOCA_CTX_STATE_IDLE, BAD_STATE)

struct export;

struct doca_mmap {
    struct object object;
    struct doca_dev *device;
    char *start;
    size_t size;
    uint32_t access;
    bool started, imported;
    int buffers;
    char name[48]; /* of the socket at which its exporter serves copies */
    struct export *export;
};

struct doca_buf {
    struct object object;
    struct doca_buf_inventory *inventory;
    struct doca_mmap *map;
    char *head, *data;
    size_t length, data_length;
    int tasks; /* in flight */
};

void end_export(struct doca_mmap *map);

/* Copy between `local` and an imported map's memory; false if its export is gone. */
bool copy_remote(const struct doca_mmap *map, char *address, void *local, size_t size, bool write);

#pragma GCC visibility pop

#endif
