from convert.models.diffusers.flux import flux1 as flux
from convert.models.diffusers.sd3 import sd3
from convert.models.diffusers.unet import unet

__all__ = ["flux", "sd3", "unet"]
