// Start-up and semihosting. QEMU loads the whole image into RAM that is zeroed, so nothing has to
// be copied or cleared.

#include "board.h"

#include <stdint.h>

enum { WRITE_TEXT = 0x04, EXIT = 0x18, EXIT_PASSED = 0x20026, EXIT_FAILED = 0x20023 };

void semihost(uintptr_t operation, uintptr_t argument);

#if defined(__arm__)
__asm__(".pushsection .start, \"ax\"\n"
        ".word stack_top, start\n"
        ".global start\n"
        ".thumb_func\n"
        "start: b board_main\n"
        ".thumb_func\n"
        "semihost: bkpt 0xab\n"
        "bx lr\n"
        ".popsection");
#elif defined(__riscv)
__asm__(".pushsection .start, \"ax\"\n"
        ".global start\n"
        "start: la sp, stack_top\n"
        "tail board_main\n"
        ".option push\n"
        ".option norvc\n"
        "semihost: slli x0, x0, 0x1f\n"
        "ebreak\n"
        "srai x0, x0, 7\n"
        "ret\n"
        ".option pop\n"
        ".popsection");
#endif

void board_print(const char *text) {
    semihost(WRITE_TEXT, (uintptr_t)text);
}

void board_exit(bool has_passed) {
    for (;;) {
        semihost(EXIT, has_passed ? EXIT_PASSED : EXIT_FAILED);
    }
}
