/* The link on one machine: messages over a Unix socket, and windows mapped from their files. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

#include "log.h"
#include "servers.h"

enum { STOP_CHECK_MILLISECONDS = 500 };

struct mapping {
    uint8_t *start;
    size_t size;
};

static void *attach(const struct offer *offer, void *own, size_t own_bytes)
{
    (void)own, (void)own_bytes;
    /* A file that is too short, now or later, would kill the daemon with SIGBUS. */
    struct stat file;
    int seals = fcntl(offer->file, F_GET_SEALS);
    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(offer->file, &file) < 0 ||
        (uint64_t)file.st_size < offer->size)
        return NULL;
    struct mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return NULL;
    mapping->size = offer->size;
    mapping->start = mmap(NULL, offer->size, PROT_READ | PROT_WRITE, MAP_SHARED, offer->file, 0);
    if (mapping->start != MAP_FAILED)
        return mapping;
    free(mapping);
    return NULL;
}

static void detach(void *window)
{
    struct mapping *mapping = window;
    munmap(mapping->start, mapping->size);
    free(mapping);
}

/* Rows are written in place, and sending the reply orders them before it. */
static void *address(void *window, uint64_t offset)
{
    return ((struct mapping *)window)->start + offset;
}

static const struct link SHARED_MEMORY = {.attach = attach, .detach = detach, .address = address};

/* Receive a message and the one file that it may carry. Its length, or 0 or less at the end. */
static ssize_t receive(int socket, uint8_t *message, size_t capacity, int *file)
{
    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof(int))];
    struct msghdr header = {.msg_iov = &(struct iovec){message, capacity},
                            .msg_iovlen = 1,
                            .msg_control = control,
                            .msg_controllen = CMSG_LEN(sizeof(int))}; /* no room for a second */
    ssize_t length = recvmsg(socket, &header, MSG_CMSG_CLOEXEC);
    struct cmsghdr *extra = length < 0 ? NULL : CMSG_FIRSTHDR(&header);
    *file = -1;
    if (extra && extra->cmsg_type == SCM_RIGHTS && extra->cmsg_len == CMSG_LEN(sizeof(int)))
        memcpy(file, CMSG_DATA(extra), sizeof(int));
    return length;
}

/* Whether the client is still there afterwards. One that reads no replies holds nobody up. */
static bool answer(int socket, struct session *session)
{
    uint8_t message[MAX_MESSAGE_BYTES + 1];
    int file;
    ssize_t length = receive(socket, message, sizeof message, &file);
    bool answered = false;
    if (length > 0) {
        struct reply reply = session_answer(session, message, (size_t)length, file);
        answered = send(socket, &reply, sizeof reply, MSG_NOSIGNAL) == sizeof reply;
    }
    if (file >= 0)
        close(file);
    return answered && !session_is_over(session);
}

static bool is_own_user(int socket)
{
    struct ucred peer;
    socklen_t size = sizeof peer;
    return getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0 && peer.uid == geteuid();
}

/* Entry 0 is the listener's. */
struct clients {
    struct pollfd sockets[1 + MAX_CLIENTS];
    struct session *sessions[1 + MAX_CLIENTS];
    nfds_t end;
};

static bool admit(struct clients *clients, struct service *service)
{
    int socket = accept4(clients->sockets[0].fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (socket < 0)
        return errno == ECONNABORTED || errno == EINTR || errno == EAGAIN;
    bool welcome = clients->end <= MAX_CLIENTS && is_own_user(socket);
    struct session *session = welcome ? session_open(service, &SHARED_MEMORY) : NULL;
    if (session) {
        clients->sockets[clients->end] = (struct pollfd){.fd = socket, .events = POLLIN};
        clients->sessions[clients->end++] = session;
    } else {
        close(socket);
    }
    return true;
}

static void dismiss(struct clients *clients, nfds_t which)
{
    session_close(clients->sessions[which]);
    close(clients->sockets[which].fd);
    clients->sockets[which] = clients->sockets[--clients->end];
    clients->sessions[which] = clients->sessions[clients->end];
}

bool serve_socket(struct service *service, int listener, unsigned long expected)
{
    struct clients clients = {.sockets = {{.fd = listener, .events = POLLIN}}, .end = 1};
    bool listening = true;
    while (listening && !*service->stop_requested && service->sessions_closed < expected) {
        if (poll(clients.sockets, clients.end, STOP_CHECK_MILLISECONDS) <= 0)
            continue;
        for (nfds_t i = clients.end - 1; i > 0; i--)
            if (clients.sockets[i].revents && !answer(clients.sockets[i].fd, clients.sessions[i]))
                dismiss(&clients, i);
        listening = !clients.sockets[0].revents || admit(&clients, service);
    }
    if (!listening)
        log_line("cannot accept clients: %s", strerror(errno));
    while (clients.end > 1)
        dismiss(&clients, clients.end - 1);
    return listening;
}
