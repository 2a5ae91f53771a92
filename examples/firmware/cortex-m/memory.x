/* A small part of what QEMU's mps2-an386 has. */
MEMORY {
    FLASH : ORIGIN = 0x00000000, LENGTH = 64K
    RAM : ORIGIN = 0x20000000, LENGTH = 16K
}
