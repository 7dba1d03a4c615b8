"""The physical devices: what each can do, and which is best."""

import ctypes
import os
from collections.abc import Collection
from dataclasses import replace
from functools import partial

from terrazzo.artifact import Target
from terrazzo.runtime.machine import usable_cores
from terrazzo.runtime.vulkan.generated import vk
from terrazzo.runtime.vulkan.loader import (
    INSTALL_DRIVER,
    VERSION_1_2,
    VERSION_1_4,
    Instance,
    collect,
    shared_instance,
)
from terrazzo.support import CompilerWarning, Error
from terrazzo.support.diagnostics import warn
from terrazzo.support.numbers import power_of_two

# The best comes first.
KINDS = {
    vk.PHYSICAL_DEVICE_TYPE_DISCRETE_GPU: "discrete GPU",
    vk.PHYSICAL_DEVICE_TYPE_INTEGRATED_GPU: "integrated GPU",
    vk.PHYSICAL_DEVICE_TYPE_VIRTUAL_GPU: "virtual GPU",
    vk.PHYSICAL_DEVICE_TYPE_OTHER: "accelerator",
    vk.PHYSICAL_DEVICE_TYPE_CPU: "on the CPU",
}
OPTIONAL_FEATURES = (
    "shaderInt8",
    "shaderInt16",
    "shaderInt64",
    "shaderFloat16",
    "shaderFloat64",
    "storageBuffer8BitAccess",
    "storageBuffer16BitAccess",
    "shaderIntegerDotProduct",
)
DOT_PRODUCTS = b"VK_KHR_shader_integer_dot_product"
FLOAT_CONTROLS = tuple(
    f"shader{mode}Float{width}"
    for mode in ("SignedZeroInfNanPreserve", "RoundingModeRTE", "DenormPreserve")
    for width in (32, 64)
)
# Set to "gpu" or "cpu", this chooses the schedules whatever the driver runs on.
SCHEDULES = "TERRAZZO_VULKAN_SCHEDULES"
WORKGROUPS_PER_GPU = 512
# With more shared memory each, fewer workgroups would run at once.
MOST_SHARED_BYTES = 32768
# Some drivers fill only so many lanes of a subgroup, whatever size they report.
NARROWEST_SUBGROUP = 8
# A driver on the CPU runs a few subgroups of invocations on each core.
INVOCATIONS_PER_CORE = 64


class Features:
    """The chain of structs that holds a device's features, each reached by its name."""

    def __init__(self, extensions: Collection[bytes]) -> None:
        dots = vk.PhysicalDeviceShaderIntegerDotProductFeatures()
        extended = ctypes.addressof(dots) if DOT_PRODUCTS in extensions else None
        newest = vk.PhysicalDeviceVulkan12Features(pNext=extended)
        newer = vk.PhysicalDeviceVulkan11Features(pNext=ctypes.addressof(newest))
        self.chain = vk.PhysicalDeviceFeatures2(pNext=ctypes.addressof(newer))
        self._structs = (self.chain.features, newer, newest, dots)

    def has(self, name: str) -> bool:
        return any(getattr(struct, name, False) for struct in self._structs)

    def enable(self, name: str) -> None:
        [struct] = [struct for struct in self._structs if hasattr(struct, name)]
        setattr(struct, name, True)


class Unfit(Error):
    """A physical device lacks something that all our shaders need."""

    def __init__(self, adapter: "Adapter", need: str) -> None:
        super().__init__(f"{adapter.name} lacks {need}")
        self.is_hardware = not adapter.is_cpu


class Adapter:
    """A physical device that can run our shaders. Any other raises `Unfit`."""

    def __init__(self, instance: Instance, handle: int) -> None:
        self.instance, self.handle = instance, handle
        api = instance.api
        properties = vk.PhysicalDeviceProperties()
        api.vkGetPhysicalDeviceProperties(handle, properties)
        self.name: str = properties.deviceName.decode(errors="replace")
        self.kind: int = properties.deviceType
        self.is_cpu = self.kind == vk.PHYSICAL_DEVICE_TYPE_CPU
        self.limits = properties.limits
        self.version: int = properties.apiVersion
        if properties.apiVersion < VERSION_1_2:
            raise Unfit(self, "Vulkan 1.2")

        if not self.supported("bufferDeviceAddress"):
            raise Unfit(self, "bufferDeviceAddress")
        self.features = self.supported(*OPTIONAL_FEATURES)
        self.queue_family = self._find_compute_queues()

        newest = vk.PhysicalDeviceVulkan12Properties()
        newer = vk.PhysicalDeviceVulkan11Properties(pNext=ctypes.addressof(newest))
        chain = vk.PhysicalDeviceProperties2(pNext=ctypes.addressof(newer))
        api.vkGetPhysicalDeviceProperties2(handle, chain)
        self.float_controls = tuple(name for name in FLOAT_CONTROLS if getattr(newest, name))
        self.largest_allocation: int = newer.maxMemoryAllocationSize
        in_compute = newer.subgroupSupportedStages & vk.SHADER_STAGE_COMPUTE_BIT
        self.subgroup_ops: int = newer.subgroupSupportedOperations if in_compute else 0
        self.has_shuffles = bool(self.subgroup_ops & vk.SUBGROUP_FEATURE_SHUFFLE_BIT)
        self.subgroup_size: int = newer.subgroupSize
        # Lavapipe uses the processor's instructions. Where it stands in for a GPU, we forget that.
        is_lavapipe = newest.driverID == vk.DRIVER_ID_MESA_LLVMPIPE
        self.rounds_correctly: bool = is_lavapipe and os.environ.get(SCHEDULES) != "gpu"
        driver = newest.driverInfo.decode(errors="replace")
        self.description = ", ".join(filter(None, (self.name, KINDS[self.kind], driver)))

        memory = vk.PhysicalDeviceMemoryProperties()
        api.vkGetPhysicalDeviceMemoryProperties(handle, memory)
        types = memory.memoryTypes[: memory.memoryTypeCount]
        # For each type of memory, its property flags and the size of its heap.
        self.memory_types: list[int] = [type.propertyFlags for type in types]
        self.heap_bytes: list[int] = [memory.memoryHeaps[type.heapIndex].size for type in types]

    def supported(self, *features: str) -> tuple[str, ...]:
        available = Features(self.extensions())
        self.instance.api.vkGetPhysicalDeviceFeatures2(self.handle, available.chain)
        return tuple(filter(available.has, features))

    def target(self) -> Target:
        target = Target(features=self.features + self.float_controls)
        schedules = os.environ.get(SCHEDULES) or ("cpu" if self.is_cpu else "gpu")
        if schedules not in ("cpu", "gpu"):
            raise Error(f"{SCHEDULES} must be cpu or gpu, but is {schedules!r}")
        if schedules == "cpu":
            # Lavapipe learnt to see which loads are uniform by the time that it had Vulkan 1.4.
            workers = INVOCATIONS_PER_CORE * usable_cores()
            return replace(target, workers=workers, shares_loads=self.version >= VERSION_1_4)
        limits = self.limits
        threads = min(limits.maxComputeWorkGroupInvocations, limits.maxComputeWorkGroupSize[0], 256)
        return replace(
            target,
            workers=WORKGROUPS_PER_GPU,
            threads=power_of_two(threads),
            subgroup=min(self.subgroup_size, NARROWEST_SUBGROUP) if self.has_shuffles else 1,
            local_bytes=min(limits.maxComputeSharedMemorySize, MOST_SHARED_BYTES),
        )

    def extensions(self) -> set[bytes]:
        command = partial(self.instance.api.vkEnumerateDeviceExtensionProperties, self.handle, None)
        return {extension.extensionName for extension in collect(command, vk.ExtensionProperties)}

    def _find_compute_queues(self) -> int:
        """Long work in a queue that also draws would hold up the screen."""
        command = partial(self.instance.api.vkGetPhysicalDeviceQueueFamilyProperties, self.handle)
        families = [family.queueFlags for family in collect(command, vk.QueueFamilyProperties)]
        able = [index for index, flags in enumerate(families) if flags & vk.QUEUE_COMPUTE_BIT]
        if not able:
            raise Unfit(self, "a compute queue")
        return min(able, key=lambda index: families[index] & vk.QUEUE_GRAPHICS_BIT)


def find_adapters() -> list[Adapter]:
    """At least one, and the best first. It warns if that is a CPU only because a GPU is unfit."""
    instance = shared_instance()
    instance.check_process()
    adapters, handles = [], []
    refusals: list[Error] = []
    try:
        command = partial(instance.api.vkEnumeratePhysicalDevices, instance.handle)
        handles = collect(command, ctypes.c_void_p)
    except Error as error:  # Which is how some loaders say that no driver found its hardware.
        refusals.append(error)
    for handle in handles:
        try:
            adapters.append(Adapter(instance, handle))
        except Error as error:
            refusals.append(error)
    if not adapters:
        reasons = "; ".join(map(str, refusals)) or "the drivers found none"
        raise Error(f"no usable Vulkan device ({reasons}): {INSTALL_DRIVER}")
    adapters.sort(key=lambda adapter: list(KINDS).index(adapter.kind))
    gpus = [str(error) for error in refusals if isinstance(error, Unfit) and error.is_hardware]
    if gpus and (best := adapters[0]).is_cpu:
        reasons = "; ".join(gpus)
        warn(CompilerWarning(f"the device vulkan is {best.name}, on the CPU, because {reasons}"))
    return adapters
