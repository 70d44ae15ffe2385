/* The DPU's end of the DOCA link: sets up Comch and DMA, and keeps them running. */
#include "../log.h"
#include "../servers.h"
#include "dma.h"
#include "peers.h"

enum { SEND_TASKS = 256, RECEIVE_QUEUE = 256 };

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
    uint32_t message, queue, tasks;
    return OK(doca_comch_cap_get_max_msg_size(info, &message)) &&
           OK(doca_comch_cap_get_max_recv_queue_size(info, &queue)) &&
           OK(doca_comch_cap_get_max_send_tasks(info, &tasks)) &&
           OK(doca_comch_server_set_max_msg_size(comch, least(message, MAX_MESSAGE_BYTES))) &&
           OK(doca_comch_server_set_recv_queue_size(comch, least(queue, RECEIVE_QUEUE))) &&
           peers_listen(comch, least(tasks, SEND_TASKS));
}

static bool open_server(struct server *server, const struct doca_settings *settings)
{
    if (!open_device(settings->device, doca_comch_cap_server_is_supported, &server->device) ||
        !open_representor(server->device, settings->representor, &server->representor) ||
        !dma_open(server->device, settings->deadline) || !OK(doca_pe_create(&server->engine)) ||
        !OK(doca_comch_server_create(server->device, server->representor, SERVICE_NAME,
                                     &server->comch)) ||
        !OK(doca_pe_connect_ctx(server->engine, doca_comch_server_as_ctx(server->comch))))
        return false;
    server->context = doca_comch_server_as_ctx(server->comch);
    return configure(server) && start_context(server->context, server->engine, settings->deadline);
}

static bool close_server(struct server *server, double deadline)
{
    bool stopped = !server->context || stop_context(server->context, server->engine, deadline);
    peers_forget();
    dma_close();
    if (stopped) {
        RELEASE(doca_comch_server_destroy, server->comch);
        RELEASE(doca_pe_destroy, server->engine);
        RELEASE(doca_dev_rep_close, server->representor);
        RELEASE(doca_dev_close, server->device);
    }
    return stopped;
}

static void run(struct server *server, struct service *service, double lease)
{
    for (double last_busy = now(); !stop_requested;) {
        bool progressed = progress_or_nap(server->engine, last_busy);
        if (!is_in_state(server->context, DOCA_CTX_STATE_RUNNING))
            return;
        if (peers_serve(server->comch, service, lease) || progressed)
            last_busy = now();
    }
}

bool serve_doca(struct service *service, const struct doca_settings *settings)
{
    /* A failed send can stop the Comch context. Its clients are then lost, but the next are not. */
    while (!stop_requested) {
        struct server server = {0};
        bool opened = open_server(&server, settings);
        if (opened) {
            log_line("serving %s through %s, with %d threads and %zu MiB", settings->representor,
                     settings->device, service->threads, service->memory_cap >> 20);
            run(&server, service, settings->lease);
        }
        if (!close_server(&server, settings->deadline) || !opened) {
            log_line("cannot serve: %s", last_failure());
            return false;
        }
    }
    return true;
}
