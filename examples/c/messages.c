// Sends a tagged message of each length to an endpoint that echoes them, and checks the echoes.
//
//   messages a.b.c.d:port LENGTH...

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "host.h"

// Repeats a call until it has succeeded.
#define AWAIT(host, call)         \
    while (!ready(call, #call)) { \
        host_wait(host, NULL, 0); \
    }

static void echo(struct host *host, sheetbend_peer peer, uint64_t tag, size_t length) {
    sheetbend_endpoint *endpoint = host->endpoint;
    uint8_t *sent = malloc(length + 1), *echoed = malloc(length + 1);
    if (sent == NULL || echoed == NULL) {
        fail("cannot make the message", "out of memory");
    }
    for (size_t index = 0; index < length; index++) {
        sent[index] = (uint8_t)rand();
    }

    sheetbend_message message = {.size = sizeof message};
    AWAIT(host, sheetbend_send(endpoint, peer, tag, sent, length, &message));
    if (message.transfer.id != 0) {
        AWAIT(host, sheetbend_push(endpoint, message.transfer, sent, length));
    } else {
        AWAIT(host, sheetbend_poll_ticket(endpoint, peer, message.ticket));
    }

    sheetbend_filter filter = {
        .size = sizeof filter, .flags = SHEETBEND_FILTER_TAG, .peer = peer, .tag = tag};
    AWAIT(host, sheetbend_receive(endpoint, &filter, echoed, length, &message));
    if (message.transfer.id != 0) {
        AWAIT(host, sheetbend_pull(endpoint, message.transfer, echoed, length));
    }

    if (message.length != length || memcmp(sent, echoed, length) != 0) {
        fail("the echo is wrong", "its bytes differ");
    }
    printf("%zu bytes came back\n", length);
    free(sent);
    free(echoed);
}

int main(int count, char **arguments) {
    for (int index = 2; index < count; index++) {
        size_t digits = strspn(arguments[index], "0123456789");
        if (digits < 1 || digits > 9 || arguments[index][digits] != '\0') {
            count = 0;
        }
    }
    if (count < 3) {
        fputs("usage: messages a.b.c.d:port LENGTH...\n", stderr);
        return 2;
    }
    struct host host;
    sheetbend_peer peer;
    sheetbend_address address = parse_address(arguments[1]);
    host_open(&host, parse_address("0.0.0.0:0"));
    ready(sheetbend_dial(host.endpoint, host.now, &address, &peer), "cannot dial");
    for (int index = 2; index < count; index++) {
        echo(&host, peer, (uint64_t)index << 40, strtoul(arguments[index], NULL, 10));
    }
    host_close(&host);
    return 0;
}
