// An endpoint on a UDP socket: all that the library needs from a POSIX system.

#ifndef HOST_H
#define HOST_H

#include <poll.h>
#include <stdbool.h>

#include "sheetbend.h"

struct host {
    sheetbend_endpoint *endpoint;
    void *memory;
    int socket;
    // The clock, as of the last wait.
    uint64_t now;
};

// Prints the reason, and exits with 1.
_Noreturn void fail(const char *what, const char *why);

// True for success and false if the call would block. Anything else ends the program.
bool ready(sheetbend_status status, const char *what);

// Reads `a.b.c.d:port`.
sheetbend_address parse_address(const char *text);

// Binds the socket, and builds the endpoint. It returns the port.
unsigned host_open(struct host *host, sheetbend_address local);

// Sends what is ready. Then sleeps until a datagram, a deadline or one of up to two `others`, and
// gives the endpoint what came.
void host_wait(struct host *host, struct pollfd *others, size_t count);

// Parts with every peer in order, and frees everything.
void host_close(struct host *host);

#endif
