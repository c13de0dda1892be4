"""The connection to the Vulkan loader, and to the validation layer if OCTOFLOW_VALIDATE asks for it."""

import os

from octoflow.vulkan import api
from octoflow.vulkan.api import NULL, CData, ffi, lib, struct, vk
from octoflow.vulkan.errors import NoDriver, VulkanError

VULKAN_1_2 = 1 << 22 | 2 << 12

_VALIDATION_LAYER = "VK_LAYER_KHRONOS_validation"
_PORTABILITY = "VK_KHR_portability_enumeration"  # without it MoltenVK is hidden


def _note_complaint(_severity: int, _kind: int, data: CData, _user: CData) -> int:
    api.complaints.append(api.text(data.pMessage))
    return 0


_complaint_callback: CData = None  # made on first use: hardened systems forbid callbacks


def _messenger_info() -> CData:
    global _complaint_callback
    layers = api.enumerate_all("VkLayerProperties", lib.vkEnumerateInstanceLayerProperties)
    if _VALIDATION_LAYER not in (api.text(layer.layerName) for layer in layers):
        raise VulkanError("OCTOFLOW_VALIDATE needs Vulkan's validation layer (on Debian: vulkan-validationlayers)")
    _complaint_callback = _complaint_callback or ffi.callback("PFN_vkDebugUtilsMessengerCallbackEXT", _note_complaint)
    return struct(
        "VkDebugUtilsMessengerCreateInfoEXT",
        messageSeverity=vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_WARNING_BIT_EXT
        | vk.VK_DEBUG_UTILS_MESSAGE_SEVERITY_ERROR_BIT_EXT,
        messageType=vk.VK_DEBUG_UTILS_MESSAGE_TYPE_VALIDATION_BIT_EXT
        | vk.VK_DEBUG_UTILS_MESSAGE_TYPE_PERFORMANCE_BIT_EXT,
        pfnUserCallback=_complaint_callback,
    )


def _synchronisation_checks() -> CData:
    """Software drivers run commands one at a time, so only the layer can notice a missing barrier."""
    enabled = ffi.new(
        "VkValidationFeatureEnableEXT[]", [vk.VK_VALIDATION_FEATURE_ENABLE_SYNCHRONIZATION_VALIDATION_EXT]
    )
    return struct("VkValidationFeaturesEXT", enabledValidationFeatureCount=1, pEnabledValidationFeatures=enabled)


class Instance:
    """A VkInstance."""

    def __init__(self) -> None:
        if not hasattr(lib, "vkGetBufferDeviceAddress"):
            raise NoDriver("the Vulkan loader is older than version 1.2")
        messenger_info = _messenger_info() if os.environ.get("OCTOFLOW_VALIDATE", "0") not in ("", "0") else None
        layers = [_VALIDATION_LAYER] if messenger_info else []
        extensions = ["VK_EXT_debug_utils", "VK_EXT_validation_features"] if messenger_info else []
        try:
            portable = _PORTABILITY in api.extension_names(lib.vkEnumerateInstanceExtensionProperties)
            extensions += [_PORTABILITY] * portable
            info = struct(
                "VkInstanceCreateInfo",
                pNext=_synchronisation_checks() if messenger_info else NULL,
                flags=vk.VK_INSTANCE_CREATE_ENUMERATE_PORTABILITY_BIT_KHR if portable else 0,
                pApplicationInfo=struct("VkApplicationInfo", apiVersion=VULKAN_1_2),
                enabledLayerCount=len(layers),
                ppEnabledLayerNames=api.strings(layers),
                enabledExtensionCount=len(extensions),
                ppEnabledExtensionNames=api.strings(extensions),
            )
            self.handle = api.create("VkInstance", lib.vkCreateInstance, info)
        except VulkanError as error:
            raise NoDriver(f"no Vulkan driver could be started ({error})") from None
        self._messenger = NULL
        if messenger_info:
            create = self.function("vkCreateDebugUtilsMessengerEXT")
            self._messenger = api.create("VkDebugUtilsMessengerEXT", create, self.handle, messenger_info)

    def function(self, name: str) -> CData:
        """A function of an extension, which the loader does not export."""
        return ffi.cast(f"PFN_{name}", lib.vkGetInstanceProcAddr(self.handle, name.encode()))

    def physical_devices(self) -> list[CData]:
        try:
            return list(api.enumerate_all("VkPhysicalDevice", lib.vkEnumeratePhysicalDevices, self.handle))
        except VulkanError:  # how loaders report drivers that have no hardware to drive
            return []

    def close(self) -> None:
        if self._messenger:
            self.function("vkDestroyDebugUtilsMessengerEXT")(self.handle, self._messenger, NULL)
        lib.vkDestroyInstance(self.handle, NULL)
