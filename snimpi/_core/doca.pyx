# distutils: sources = dpu/doca/client.c dpu/doca/common.c
"""The host's end of the DOCA link. Failures raise OSError."""

from libc.stdint cimport uint8_t, uintptr_t


cdef extern from "doca/client.h" nogil:
    const char *DOCA_VERSION_STRING
    struct client
    struct doca_mmap
    const char *last_failure()
    bint client_list_devices(char *text, size_t capacity)
    client *client_connect(const char *address, double timeout)
    bint client_call(client *, const void *, size_t, const void **answer, size_t *length)
    doca_mmap *client_share(client *, void *, size_t, const void **descriptor, size_t *length)
    void client_unshare(doca_mmap *)
    void client_close(client *)

VERSION = DOCA_VERSION_STRING.decode()


cdef check(bint succeeded):
    if not succeeded:
        raise OSError(last_failure().decode(errors="replace"))


def devices():
    """The PCI addresses through which a DPU can be reached, as text."""
    cdef char text[1024]
    check(client_list_devices(text, sizeof(text)))
    return (<char *>text).decode()


cdef class Connection:
    """To the daemon on a DPU. The thread that makes it must make every call, `close` included."""

    cdef client *link
    cdef dict shared  # by the memory's address: its map, and the memory, to keep that alive

    def __cinit__(self, str address, double timeout):
        cdef bytes encoded = (address or "").encode()
        cdef const char *wanted = <const char *>encoded if encoded else NULL
        self.shared = {}
        with nogil:
            self.link = client_connect(wanted, timeout)
        check(self.link != NULL)

    cdef check_open(self):
        if self.link == NULL:
            raise OSError("the connection is closed")

    def call(self, const uint8_t[::1] message not None):
        cdef const void *answer = NULL
        cdef size_t length = 0
        cdef bint answered
        self.check_open()
        with nogil:
            answered = client_call(self.link, &message[0], message.shape[0], &answer, &length)
        check(answered)
        return (<const char *>answer)[:length]

    def share(self, uint8_t[::1] memory not None):
        """Open the memory to the DPU's DMA, and return the descriptor that grants that."""
        cdef const void *descriptor = NULL
        cdef size_t length = 0
        cdef doca_mmap *mapped
        self.check_open()
        with nogil:
            mapped = client_share(self.link, &memory[0], memory.shape[0], &descriptor, &length)
        check(mapped != NULL)
        self.shared[<uintptr_t>&memory[0]] = <uintptr_t>mapped, memory
        return (<const char *>descriptor)[:length]

    def unshare(self, uint8_t[::1] memory not None):
        mapped, _ = self.shared.pop(<uintptr_t>&memory[0])
        client_unshare(<doca_mmap *><uintptr_t>mapped)

    def close(self):
        for _, memory in list(self.shared.values()):
            self.unshare(memory)
        if self.link != NULL:
            with nogil:
                client_close(self.link)
            self.link = NULL
