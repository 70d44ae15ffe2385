/* snimpi-dpu: keeps the histories of a node's ranks and forecasts their halo rows. */
#define _GNU_SOURCE
#include <getopt.h>
#include <limits.h>
#include <omp.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "history.h"
#include "log.h"
#include "servers.h"

enum { EXIT_USAGE = 2 };

static const char USAGE[] =
    "usage: snimpi-dpu --device PCI --representor PCI [FLAG...]\n"
    "\n"
    "  --device PCI        the DPU's own device\n"
    "  --representor PCI   the representor of the host's PCI function\n"
    "  --threads N         threads for the forecasters (default: one per core)\n"
    "  --memory-mib N      cap on all clients' histories (default: 3/4 of the memory)\n"
    "  --lease SECONDS     silence after which a client's state is freed (default: 120)\n"
    "  --deadline SECONDS  time that one copy may take (default: 10)\n"
    "  --version           print the versions and whether DOCA is built in\n"
    "\n"
    "`--predictor daemon` starts it on the host with these instead of the addresses:\n"
    "  --listener FD       an inherited Unix socket that is listening\n"
    "  --clients N         exit when so many clients have come and gone\n"
    "  --parent PID        die with this process, and leave the job's signals to it\n";

static const struct option FLAGS[] = {
    {"device", required_argument, NULL, 'd'},   {"representor", required_argument, NULL, 'r'},
    {"threads", required_argument, NULL, 't'},  {"memory-mib", required_argument, NULL, 'm'},
    {"lease", required_argument, NULL, 'l'},    {"deadline", required_argument, NULL, 'e'},
    {"listener", required_argument, NULL, 's'}, {"clients", required_argument, NULL, 'c'},
    {"parent", required_argument, NULL, 'p'},   {"version", no_argument, NULL, 'v'},
    {"help", no_argument, NULL, 'h'},           {0},
};

struct settings {
    struct service service;
    struct doca_settings doca;
    int listener;
    unsigned long clients;
    pid_t parent;
};

static atomic_bool stop_requested;

#ifdef WITH_DOCA
static const bool HAS_DOCA = true;
#else
static const bool HAS_DOCA = false;

bool serve_doca(struct service *service, const struct doca_settings *settings)
{
    (void)service, (void)settings;
    log_line("%s", "built without DOCA. Install the SDK, and run `make -C dpu DOCA=yes`.");
    return false;
}
#endif

static double number(int flag, double least, double most)
{
    char *end;
    double value = strtod(optarg, &end);
    if (end != optarg && !*end && value >= least && value <= most)
        return value;
    log_line("--%s takes a number from %g to %g, not '%s'.", FLAGS[flag].name, least, most, optarg);
    exit(EXIT_USAGE);
}

static void read_flag(struct settings *settings, int letter, int flag)
{
    switch (letter) {
    case 'd': settings->doca.device = optarg; break;
    case 'r': settings->doca.representor = optarg; break;
    case 't': settings->service.threads = (int)number(flag, 1, 1024); break;
    case 'm': settings->service.memory_cap = (size_t)(number(flag, 0, 1e9) * (1 << 20)); break;
    case 'l': settings->doca.lease = number(flag, 0.01, 1e9); break;
    case 'e': settings->doca.deadline = number(flag, 0.01, 1e9); break;
    case 's': settings->listener = (int)number(flag, 0, INT_MAX); break;
    case 'c': settings->clients = (unsigned long)number(flag, 1, MAX_CLIENTS); break;
    case 'p': settings->parent = (pid_t)number(flag, 1, INT_MAX); break;
    case 'v':
        printf("snimpi-dpu: protocol %d, state format %d, %s DOCA\n", PROTOCOL_VERSION,
               HISTORY_VERSION, HAS_DOCA ? "with" : "without");
        exit(EXIT_SUCCESS);
    case 'h': fputs(USAGE, stdout); exit(EXIT_SUCCESS);
    default: fputs(USAGE, stderr); exit(EXIT_USAGE);
    }
}

static struct settings read_flags(int count, char **words)
{
    size_t memory = (size_t)sysconf(_SC_PHYS_PAGES) * (size_t)sysconf(_SC_PAGESIZE);
    struct settings settings = {
        .service = {.threads = omp_get_max_threads(), .memory_cap = memory / 4 * 3},
        .doca = {.lease = 120, .deadline = 10},
        .listener = -1,
        .clients = ULONG_MAX,
    };
    for (int letter, flag = 0; (letter = getopt_long(count, words, "", FLAGS, &flag)) != -1;)
        read_flag(&settings, letter, flag);
    bool addressed = settings.doca.device && settings.doca.representor;
    if (optind < count || addressed == (settings.listener >= 0)) {
        fputs(USAGE, stderr);
        exit(EXIT_USAGE);
    }
    return settings;
}

static void request_stop(int signal)
{
    (void)signal;
    stop_requested = true;
}

/* A scheduler signals all of a job's processes, and the ranks then need us for their checkpoint. */
static void follow(pid_t parent)
{
    signal(SIGTERM, SIG_IGN);
    signal(SIGINT, SIG_IGN);
    signal(SIGUSR1, SIG_IGN);
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) < 0 || getppid() != parent)
        exit(EXIT_FAILURE);
}

int main(int count, char **words)
{
    struct settings settings = read_flags(count, words);
    settings.service.stop_requested = &stop_requested;
    signal(SIGPIPE, SIG_IGN);
    if (settings.parent) {
        follow(settings.parent);
    } else {
        signal(SIGTERM, request_stop);
        signal(SIGINT, request_stop);
    }
    bool served = settings.listener >= 0
                      ? serve_socket(&settings.service, settings.listener, settings.clients)
                      : serve_doca(&settings.service, &settings.doca);
    return served ? EXIT_SUCCESS : EXIT_FAILURE;
}
