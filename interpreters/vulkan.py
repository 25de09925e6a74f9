"""Names the GPU that a WebGPU runtime takes on Linux, for those that do not tell."""

import ctypes
import struct
from functools import cache

NOT_AT_ONCE = "inferences at once are not tried through WebGPU"
_PREFERRED = (2, 1, 3, 4, 0)  # VkPhysicalDeviceType: discrete, integrated, virtual, CPU, other


@cache
def best_device() -> str:
    """Returns its name and its driver's version, or "" where there is no Vulkan."""
    try:
        vulkan = ctypes.CDLL("libvulkan.so.1")
    except OSError:
        return ""
    instance, count, devices = ctypes.c_void_p(), ctypes.c_uint32(16), (ctypes.c_void_p * 16)()
    if vulkan.vkCreateInstance(
        struct.pack("<i60x", 1), None, ctypes.byref(instance)
    ):  # a VkInstanceCreateInfo
        return ""
    found, properties = [], ctypes.create_string_buffer(2048)
    is_listed = vulkan.vkEnumeratePhysicalDevices(instance, ctypes.byref(count), devices) >= 0
    for device in devices[: count.value * is_listed]:
        vulkan.vkGetPhysicalDeviceProperties(ctypes.c_void_p(device), properties)
        version, kind, name = struct.unpack_from("<4xI8xI256s", properties)
        driver = f"{version >> 22}.{version >> 12 & 1023}.{version & 4095}"
        found.append(
            (_PREFERRED.index(kind), name.partition(b"\0")[0].decode(errors="replace") + f", driver {driver}")
        )
    vulkan.vkDestroyInstance(instance, None)
    return min(found, default=(0, ""))[1]
