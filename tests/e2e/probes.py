"""Makes, inside a sandbox, harmless forms of the calls that its filter refuses, and prints each one's error."""

import ctypes
import errno
import platform

# Each has its number on x86_64 and on aarch64, and arguments that would give another error, or none, if it passed.
CALLS = {
    "ptrace": (101, 117, 2, 99999),
    "process_vm_readv": (310, 270, 0),
    "mount": (165, 40, 0, 1),
    "bpf": (321, 280, 9999),
    "add_key": (248, 217, 0),
    "keyctl": (250, 219, 9999),
    "io_uring_setup": (425, 425, 0),
    "perf_event_open": (298, 241, 0),
    "userfaultfd": (323, 282, 1),
    "setns": (308, 268, -1),
    "unshare": (272, 97, 0x10000001),
    "clone": (56, 220, 0x10000200),
    "clone3": (435, 435, 0),
    "TIOCSTI": (16, 29, 0, 0x5412),
    "TIOCSTI with high bits": (16, 29, 0, 0x100005412),
    "TIOCLINUX": (16, 29, 0, 0x541C),
    "AF_VSOCK": (41, 198, 40, 99),
    "x32": (0x40000027, 0x400000AC),
}

libc = ctypes.CDLL(None, use_errno=True)
for name, (x86_64, aarch64, *arguments) in CALLS.items():
    values = [x86_64 if platform.machine() == "x86_64" else aarch64, *arguments, 0, 0, 0, 0, 0, 0][:7]
    failed = libc.syscall(*map(ctypes.c_long, values)) == -1
    print(name, errno.errorcode[ctypes.get_errno()] if failed else "passed", sep=": ")
