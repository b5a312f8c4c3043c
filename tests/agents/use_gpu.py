"""A job's program that needs only NVIDIA's driver. It holds a GiB of its GPU, and keeps it busy until `stop` exists."""

import ctypes
import os
import uuid

KERNEL = b"""
.version 6.0
.target sm_50
.address_size 64
.visible .entry spin() {
    .reg .u64 %now, %end;
    .reg .pred %early;
    mov.u64 %end, %clock64;
    add.u64 %end, %end, 50000000;
again:
    mov.u64 %now, %clock64;
    setp.lt.u64 %early, %now, %end;
    @%early bra again;
    ret;
}
"""
cuda = ctypes.CDLL("libcuda.so.1")


def call(name, *arguments):
    if error := getattr(cuda, name)(*arguments):
        raise SystemExit(f"{name} failed with {error}")


def main():
    name, context, module, spin, memory = ctypes.create_string_buffer(16), *(ctypes.c_void_p() for _ in range(4))
    call("cuInit", 0)
    call("cuDeviceGetUuid", name, 0)
    call("cuDevicePrimaryCtxRetain", ctypes.byref(context), 0)
    call("cuCtxSetCurrent", context)
    call("cuMemAlloc_v2", ctypes.byref(memory), ctypes.c_size_t(2**30))
    call("cuModuleLoadData", ctypes.byref(module), KERNEL)
    call("cuModuleGetFunction", ctypes.byref(spin), module, b"spin")
    print(f"GPU-{uuid.UUID(bytes=name.raw)}", flush=True)
    while not os.path.exists("stop"):
        call("cuLaunchKernel", spin, 1, 1, 1, 1, 1, 1, 0, None, None, None)
        call("cuCtxSynchronize")


if __name__ == "__main__":
    main()
