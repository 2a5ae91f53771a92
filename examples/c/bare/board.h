// The little that QEMU's Cortex-M and RISC-V boards have in common.

#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>

// Where the program starts.
void board_main(void);

void board_print(const char *text);

_Noreturn void board_exit(bool has_passed);

#endif
