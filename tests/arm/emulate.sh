#!/usr/bin/env bash
# Runs a command on an x86-64 machine so that it, and all that it starts, can run aarch64 programs.
#
# All is set up in a user namespace, and nothing outside changes. That needs Linux 6.7, and Debian's
# qemu-user-static and gcc-aarch64-linux-gnu. Inside, `cc` and `objcopy` are for aarch64.
set -euo pipefail
[ "${1-}" = --inside ] || exec unshare --user --map-root-user --mount bash "$0" --inside "$@"
shift

# This hides the machine's own cache of auditors too.
own=/var/cache
mount -t tmpfs -o mode=755 none $own
mkdir $own/{bin,lib,formats}

# A static qemu, or its own loader would obey the variables that are meant for the program's.
qemu=$(command -v qemu-aarch64-static)
mount -t binfmt_misc none $own/formats
# The start of an ELF header: 64 bits, an executable or a library, and machine 183.
magic='\x7fELF\x02\x01\x01\x00\x00\x00\x00\x00\x00\x00\x00\x00\x02\x00\xb7\x00'
mask='\xff\xff\xff\xff\xff\xff\xff\x00\xff\xff\xff\xff\xff\xff\xff\xff\xfe\xff\xff\xff'
echo ":aarch64:M::$magic:$mask:$qemu:FP" >$own/formats/register

# The loader and the C library go where an Arm machine has them.
ln -s /usr/aarch64-linux-gnu/lib $own/lib/aarch64-linux-gnu
ln -s aarch64-linux-gnu/ld-linux-aarch64.so.1 $own/lib/
mount -t overlay -o lowerdir=$own/lib:/usr/lib none /usr/lib

# Shells and tools are still the machine's own. Their loader would complain that it has no auditor.
if [ -n "${CUTAPE_BIN-}" ]; then
    auditor=$("$CUTAPE_BIN" run --out $own/trace -- printenv LD_AUDIT 2>/dev/null)
    echo 'unsigned la_version(void) { return 0; }' | cc -shared -nostdlib -xc - -o $own/declining.so
    for platform in x86_64 haswell xeon_phi; do
        install -D $own/declining.so "${auditor/\$PLATFORM/$platform}"
    done
fi

ln -s "$(command -v aarch64-linux-gnu-gcc)" $own/bin/cc
ln -s "$(command -v aarch64-linux-gnu-objcopy)" $own/bin/objcopy
PATH=$own/bin:$PATH exec "$@"
