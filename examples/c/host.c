#define _DEFAULT_SOURCE

#include "host.h"

#include <arpa/inet.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <time.h>
#include <unistd.h>

#define MTU 1472
#define MILLISECOND UINT64_C(1000000)
// The most datagrams taken in one turn, so that a flood cannot starve timers or the application.
#define BURST 64

void fail(const char *what, const char *why) {
    fprintf(stderr, "%s: %s\n", what, why);
    exit(1);
}

bool ready(sheetbend_status status, const char *what) {
    if (status != SHEETBEND_OK && status != SHEETBEND_WOULD_BLOCK) {
        fail(what, sheetbend_strerror(status));
    }
    return status == SHEETBEND_OK;
}

static sheetbend_address from_socket(const struct sockaddr_in *socket) {
    sheetbend_address address = {.host = {[10] = 0xff, 0xff}, .port = ntohs(socket->sin_port)};
    memcpy(&address.host[12], &socket->sin_addr, 4);
    return address;
}

static struct sockaddr_in to_socket(const sheetbend_address *address) {
    struct sockaddr_in socket = {.sin_family = AF_INET, .sin_port = htons((uint16_t)address->port)};
    memcpy(&socket.sin_addr, &address->host[12], 4);
    return socket;
}

sheetbend_address parse_address(const char *text) {
    struct sockaddr_in socket = {0};
    char ip[16], digits[6], extra;
    if (sscanf(text, "%15[0-9.]:%5[0-9]%c", ip, digits, &extra) != 2 || atoi(digits) > UINT16_MAX ||
        inet_pton(AF_INET, ip, &socket.sin_addr) != 1) {
        fail(text, "an address has the form a.b.c.d:port");
    }
    socket.sin_port = htons((uint16_t)atoi(digits));
    return from_socket(&socket);
}

static uint64_t read_clock(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (uint64_t)time.tv_sec * 1000 * MILLISECOND + (uint64_t)time.tv_nsec;
}

unsigned host_open(struct host *host, sheetbend_address local) {
    struct sockaddr_in bound = to_socket(&local);
    socklen_t bound_size = sizeof bound;
    uint8_t seed[SHEETBEND_SEED_SIZE];
    host->socket = socket(AF_INET, SOCK_DGRAM, 0);
    if (host->socket < 0 || bind(host->socket, (struct sockaddr *)&bound, bound_size) != 0 ||
        getsockname(host->socket, (struct sockaddr *)&bound, &bound_size) != 0 ||
        getentropy(seed, sizeof seed) != 0) {
        fail("cannot open the socket", strerror(errno));
    }

    sheetbend_config config = {.size = sizeof config};
    ready(sheetbend_default_config(&config), "no configuration");
    config.mtu = MTU;
    config.window = 32;
    config.credit_batch = 8;
    config.reorder_buffers = 64;

    size_t length;
    ready(sheetbend_endpoint_size(&config, &length), "a bad configuration");
    host->memory = malloc(length);
    ready(sheetbend_endpoint_init(&config, seed, sizeof seed, NULL, 0, host->memory, length,
                                  &host->endpoint),
          "cannot make the endpoint");
    host->now = read_clock();
    return ntohs(bound.sin_port);
}

// A datagram that the kernel refuses is lost, which the protocol mends.
static void send_to(struct host *host, const sheetbend_address *to, const void *data, size_t size) {
    struct sockaddr_in socket = to_socket(to);
    sendto(host->socket, data, size, MSG_DONTWAIT, (struct sockaddr *)&socket, sizeof socket);
}

static void transmit(struct host *host) {
    sheetbend_route route = {.size = sizeof route};
    const uint8_t *data;
    size_t length;
    while (ready(sheetbend_poll_transmit(host->endpoint, host->now, &route, &data, &length),
                 "cannot transmit")) {
        send_to(host, &route.to, data, length);
    }
}

static void receive(struct host *host) {
    for (int count = 0; count < BURST; count++) {
        uint8_t datagram[MTU];
        struct sockaddr_in socket;
        socklen_t size = sizeof socket;
        ssize_t length = recvfrom(host->socket, datagram, sizeof datagram, MSG_DONTWAIT,
                                  (struct sockaddr *)&socket, &size);
        if (length < 0) {
            return;
        }
        sheetbend_address from = from_socket(&socket);
        const uint8_t *reply;
        size_t reply_length;
        ready(sheetbend_handle_datagram(host->endpoint, host->now, &from, datagram, (size_t)length,
                                        &reply, &reply_length),
              "cannot receive");
        if (reply_length > 0) {
            send_to(host, &from, reply, reply_length);
        }
    }
}

void host_wait(struct host *host, struct pollfd *others, size_t count) {
    host->now = read_clock();
    transmit(host);

    uint64_t deadline;
    ready(sheetbend_next_deadline(host->endpoint, &deadline), "no deadline");
    uint64_t wait = deadline <= host->now ? 0 : (deadline - host->now - 1) / MILLISECOND + 1;
    struct pollfd all[3] = {{.fd = host->socket, .events = POLLIN}};
    for (size_t index = 0; index < count; index++) {
        all[index + 1] = others[index];
    }
    if (poll(all, count + 1, wait > INT_MAX ? -1 : (int)wait) < 0 && errno != EINTR) {
        fail("cannot wait", strerror(errno));
    }
    for (size_t index = 0; index < count; index++) {
        others[index] = all[index + 1];
    }

    host->now = read_clock();
    receive(host);
    ready(sheetbend_handle_timeout(host->endpoint, host->now), "cannot serve timers");
}

void host_close(struct host *host) {
    sheetbend_stats stats = {.size = sizeof stats};
    while (ready(sheetbend_release_all(host->endpoint), "cannot part") &&
           ready(sheetbend_get_stats(host->endpoint, &stats), "cannot part") && stats.peers > 0) {
        host_wait(host, NULL, 0);
    }
    sheetbend_endpoint_destroy(host->endpoint);
    free(host->memory);
    close(host->socket);
}
