/* The DPU's end of the DOCA link: sets up Comch and DMA, and keeps them running. */
#include "../log.h"
#include "../servers.h"
#include "dma.h"
#include "peers.h"

enum { SEND_TASKS = 256, RECEIVE_QUEUE = 256 };
static const double RETRY_SECONDS = 0.1;

struct server {
    struct doca_dev *device;
    struct doca_dev_rep *representor;
    struct doca_pe *engine;
    struct doca_comch_server *comch;
    struct doca_ctx *context; /* once it has joined the engine */
};

static uint32_t least(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static bool configure(struct server *server)
{
    struct doca_devinfo *info = doca_dev_as_devinfo(server->device);
    struct doca_comch_server *comch = server->comch;
    uint32_t message, queue, tasks, clients;
    return OK(doca_comch_cap_get_max_msg_size(info, &message)) &&
           OK(doca_comch_cap_get_max_recv_queue_size(info, &queue)) &&
           OK(doca_comch_cap_get_max_send_tasks(info, &tasks)) &&
           OK(doca_comch_cap_get_max_clients(info, &clients)) &&
           OK(doca_comch_server_set_max_msg_size(comch, least(message, MAX_MESSAGE_BYTES))) &&
           OK(doca_comch_server_set_recv_queue_size(comch, least(queue, RECEIVE_QUEUE))) &&
           peers_listen(comch, least(tasks, SEND_TASKS), clients);
}

static bool start_comch(struct server *server, double deadline)
{
    if (!OK(doca_comch_server_create(server->device, server->representor, SERVICE_NAME,
                                     &server->comch)) ||
        !OK(doca_pe_connect_ctx(server->engine, doca_comch_server_as_ctx(server->comch))))
        return false;
    server->context = doca_comch_server_as_ctx(server->comch);
    return configure(server) && start_context(server->context, server->engine, deadline);
}

static bool stop_comch(struct server *server, double deadline)
{
    if (server->context && !stop_context(server->context, server->engine, deadline))
        return false;
    server->context = NULL;
    peers_lose_connections();
    RELEASE(doca_comch_server_destroy, server->comch);
    return true;
}

/* The name of the service may stay taken for a moment. */
static bool restart_comch(struct server *server, double deadline)
{
    log_line("%s", "Comch stopped, as it may when a client dies; the sessions are kept");
    for (double start = now(); stop_comch(server, deadline); nap(RETRY_SECONDS)) {
        if (start_comch(server, deadline))
            return true;
        if (now() - start > deadline)
            break;
    }
    return false;
}

static bool open_server(struct server *server, const struct doca_settings *settings)
{
    return open_device(settings->device, doca_comch_cap_server_is_supported, &server->device) &&
           open_representor(server->device, settings->representor, &server->representor) &&
           dma_open(server->device, settings->deadline) && OK(doca_pe_create(&server->engine)) &&
           start_comch(server, settings->deadline);
}

static bool close_server(struct server *server, double deadline)
{
    bool stopped = stop_comch(server, deadline);
    peers_forget();
    dma_close();
    if (stopped) {
        RELEASE(doca_pe_destroy, server->engine);
        RELEASE(doca_dev_rep_close, server->representor);
        RELEASE(doca_dev_close, server->device);
    }
    return stopped;
}

/* Comch signals no event to sleep on, and a nap would delay a request: so spin for clients. */
static void run(struct server *server, struct service *service, double lease)
{
    bool has_clients = false;
    for (double last_busy = now(); !*service->stop_requested;) {
        if (has_clients)
            doca_pe_progress(server->engine);
        if (has_clients || progress_or_nap(server->engine, last_busy))
            last_busy = now();
        if (!is_in_state(server->context, DOCA_CTX_STATE_RUNNING))
            return;
        has_clients = peers_serve(server->comch, service, lease);
    }
}

bool serve_doca(struct service *service, const struct doca_settings *settings)
{
    struct server server = {0};
    bool serving = open_server(&server, settings);
    while (serving && !*service->stop_requested) {
        log_line("serving %s through %s, with %d threads and %zu MiB", settings->representor,
                 settings->device, service->threads, service->memory_cap >> 20);
        run(&server, service, settings->lease);
        serving = *service->stop_requested || restart_comch(&server, settings->deadline);
    }
    if (close_server(&server, settings->deadline) && serving)
        return true;
    log_line("cannot serve: %s", last_failure());
    return false;
}
