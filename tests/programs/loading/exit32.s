# A 32-bit program that needs the loader and no library, and exits with 32.
.globl _start
_start:
    mov $1, %eax
    mov $32, %ebx
    int $0x80
