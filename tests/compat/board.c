// Lets the bare-metal C example run as an ordinary process.

#include "board.h"

#include <stdio.h>
#include <stdlib.h>

void board_print(const char *text) {
    fputs(text, stdout);
}

void board_exit(bool has_passed) {
    exit(has_passed ? EXIT_SUCCESS : EXIT_FAILURE);
}

int main(void) {
    board_main();
    // The example ends by calling board_exit.
    return EXIT_FAILURE;
}
