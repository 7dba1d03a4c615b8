"""Which of SPIR-V's capabilities a shader from another compiler may use on a device."""

import copy
from functools import cache

from terrazzo.runtime.vulkan.adapter import Adapter
from terrazzo.runtime.vulkan.driver import Driver
from terrazzo.runtime.vulkan.generated import vk

# The feature that each capability needs. Those with none are in every Vulkan 1.2.
CAPABILITIES = {
    "DotProduct": "shaderIntegerDotProduct",
    "DotProductInput4x8Bit": "shaderIntegerDotProduct",
    "DotProductInput4x8BitPacked": "shaderIntegerDotProduct",
    "DotProductInputAll": "shaderIntegerDotProduct",
    "Float16": "shaderFloat16",
    "Float64": "shaderFloat64",
    "GroupNonUniform": "",
    "Image1D": "",
    "ImageQuery": "",
    "Int16": "shaderInt16",
    "Int64": "shaderInt64",
    "Int64Atomics": "shaderBufferInt64Atomics",
    "Int8": "shaderInt8",
    "Matrix": "",
    "PhysicalStorageBufferAddresses": "",
    "Sampled1D": "",
    "Shader": "",
    "StorageBuffer16BitAccess": "storageBuffer16BitAccess",
    "StorageBuffer8BitAccess": "storageBuffer8BitAccess",
    "StorageBufferArrayDynamicIndexing": "shaderStorageBufferArrayDynamicIndexing",
    "StorageImageExtendedFormats": "",
    "StorageImageReadWithoutFormat": "shaderStorageImageReadWithoutFormat",
    "StorageImageWriteWithoutFormat": "shaderStorageImageWriteWithoutFormat",
    "StoragePushConstant16": "storagePushConstant16",
    "StoragePushConstant8": "storagePushConstant8",
    "UniformAndStorageBuffer16BitAccess": "uniformAndStorageBuffer16BitAccess",
    "UniformAndStorageBuffer8BitAccess": "uniformAndStorageBuffer8BitAccess",
    "UniformBufferArrayDynamicIndexing": "shaderUniformBufferArrayDynamicIndexing",
    "VariablePointers": "variablePointers",
    "VariablePointersStorageBuffer": "variablePointersStorageBuffer",
    "VulkanMemoryModel": "vulkanMemoryModel",
    "VulkanMemoryModelDeviceScope": "vulkanMemoryModelDeviceScope",
}
SUBGROUP_CAPABILITIES = {
    "GroupNonUniformArithmetic": vk.SUBGROUP_FEATURE_ARITHMETIC_BIT,
    "GroupNonUniformBallot": vk.SUBGROUP_FEATURE_BALLOT_BIT,
    "GroupNonUniformClustered": vk.SUBGROUP_FEATURE_CLUSTERED_BIT,
    "GroupNonUniformQuad": vk.SUBGROUP_FEATURE_QUAD_BIT,
    "GroupNonUniformShuffle": vk.SUBGROUP_FEATURE_SHUFFLE_BIT,
    "GroupNonUniformShuffleRelative": vk.SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT,
    "GroupNonUniformVote": vk.SUBGROUP_FEATURE_VOTE_BIT,
}
# With the first of these, an access outside a buffer harms nothing.
OTHER_FEATURES = ("robustBufferAccess", "scalarBlockLayout", "uniformBufferStandardLayout")


@cache
def shader_driver(adapter: Adapter) -> Driver:
    """A logical device of its own, since the features it enables may slow our own programs."""
    widened = copy.copy(adapter)
    widened.features = adapter.supported(*CAPABILITIES.values(), *OTHER_FEATURES)
    return Driver(widened)


def capabilities_of(adapter: Adapter) -> set[str]:
    return {
        *(name for name, need in CAPABILITIES.items() if not need or need in adapter.features),
        *(name for name, bit in SUBGROUP_CAPABILITIES.items() if adapter.subgroup_ops & bit),
        *(name.removeprefix("shader").partition("Float")[0] for name in adapter.float_controls),
    }
