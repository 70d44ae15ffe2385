/* Handles, settings and injected failures. */
#include "stand_in.h"

#include <sys/un.h>

enum { EXIT_LEAKED = 86, MOST_NAMES = 128 };

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct object *objects;
static struct {
    const char *name;
    unsigned long count;
} calls[MOST_NAMES];
static char doomed_name[96];
static unsigned long doomed_call;
doca_error_t injected_error;

void broken_rule(const char *function, const char *rule)
{
    fprintf(stderr, "DOCA stand-in: %s: %s\n", function, rule);
    abort();
}

void *create(size_t size, const char *kind)
{
    struct object *object = calloc(1, size);
    pthread_mutex_lock(&lock);
    *object = (struct object){kind, false, pthread_self(), objects};
    objects = object;
    pthread_mutex_unlock(&lock);
    return object;
}

void destroy(void *object)
{
    ((struct object *)object)->dead = true;
}

void check_handle(const void *handle, const char *kind, const char *function)
{
    const struct object *object = handle;
    if (!object || strcmp(object->kind, kind) != 0)
        broken_rule(function, "null or wrong kind of handle");
    if (object->dead)
        broken_rule(function, "destroyed handle");
    if (!pthread_equal(object->thread, pthread_self()))
        broken_rule(function, "used by a second thread");
}

/* For tests: make call N of a function, given as "NAME:N[:ERROR]", fail; and count afresh. */
void stand_in_fail(const char *which)
{
    memset(calls, 0, sizeof calls);
    injected_error = DOCA_ERROR_DRIVER;
    if (sscanf(which, "%95[^:]:%lu:%u", doomed_name, &doomed_call, &injected_error) < 2)
        doomed_call = 0;
}

bool injected(const char *name)
{
    pthread_mutex_lock(&lock);
    int i = 0;
    while (calls[i].name && strcmp(calls[i].name, name) != 0)
        i++;
    calls[i].name = name;
    bool doomed = ++calls[i].count == doomed_call && strcmp(name, doomed_name) == 0;
    pthread_mutex_unlock(&lock);
    if (doomed)
        log_failure(name);
    return doomed;
}

/* For tests: "called NAME:COUNT" for everything that can be made to fail, a line each. */
const char *stand_in_calls(void)
{
    static char text[MOST_NAMES * 128];
    char *end = text;
    *end = '\0';
    for (int i = 0; calls[i].name; i++)
        end += sprintf(end, "called %s:%lu\n", calls[i].name, calls[i].count);
    return text;
}

/* For tests: name the objects that are alive, and count them. */
int stand_in_leaks(void)
{
    int count = 0;
    for (struct object *object = objects; object; object = object->next)
        if (!object->dead) {
            fprintf(stderr, "DOCA stand-in: a %s was left\n", object->kind);
            count++;
        }
    return count;
}

__attribute__((constructor)) static void begin(void)
{
    if (getenv("STAND_IN_FAIL"))
        stand_in_fail(getenv("STAND_IN_FAIL"));
}

__attribute__((destructor)) static void end(void)
{
    if (ON_DPU)
        fputs(stand_in_calls(), stderr);
    if (stand_in_leaks())
        _exit(EXIT_LEAKED);
}

bool setting_is(const char *name, const char *value)
{
    return getenv(name) && strcmp(getenv(name), value) == 0;
}

unsigned long setting(const char *name, unsigned long otherwise)
{
    return getenv(name) ? strtoul(getenv(name), NULL, 10) : otherwise;
}

unsigned draw(unsigned below)
{
    static _Thread_local unsigned state;
    if (!state)
        state = 1 + (unsigned)setting("STAND_IN_SEED", 0);
    return (unsigned)rand_r(&state) % below;
}

static int open_socket(const char *name, int type, bool listening)
{
    REQUIRE(getenv("STAND_IN_FABRIC"), "STAND_IN_FABRIC is not set");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "%s/%s", getenv("STAND_IN_FABRIC"),
             name);
    int file = socket(AF_UNIX, type | SOCK_CLOEXEC, 0);
    if (listening ? bind(file, (void *)&address, sizeof address) == 0 && listen(file, 64) == 0
                  : connect(file, (void *)&address, sizeof address) == 0)
        return file;
    close(file);
    return -1;
}

int listen_at(const char *name, int type)
{
    return open_socket(name, type, true);
}

int connect_to(const char *name, int type)
{
    return open_socket(name, type, false);
}

const char *doca_error_get_descr(doca_error_t error)
{
    static _Thread_local char text[32];
    snprintf(text, sizeof text, "DOCA error %d", error);
    return text;
}
