"""ckpt-convert's nodes for ComfyUI. `convert install-node` copies this folder, and ComfyUI's own Python runs it.

It imports only ComfyUI and the standard library.
"""

from .inspecting import CkptConvertInspect
from .loading import CkptConvertLoad

NODE_CLASS_MAPPINGS = {"CkptConvertLoad": CkptConvertLoad, "CkptConvertInspect": CkptConvertInspect}
NODE_DISPLAY_NAME_MAPPINGS = {"CkptConvertLoad": "Convert and Load Model", "CkptConvertInspect": "Inspect Model File"}
WEB_DIRECTORY = "web"
