"""The Vulkan target: shaders, and a plan that dispatches them."""

from terrazzo.targets.vulkan.code import build, to_text

__all__ = ["build", "to_text"]
