"""Draws with stable-diffusion.cpp, in a process of its own since a bad file can abort it. Usage: JSON OUT."""

import functools
import json
import sys
from pathlib import Path

import numpy as np
from PIL import Image
from stable_diffusion_cpp import StableDiffusion, sd_embedding_t

if __name__ == "__main__":
    files = json.loads(sys.argv[1])
    prompt = files.pop("prompt", "a lovely cat")
    is_video = files.pop("is_video", False)
    # The binding, at 0.4.7, reads this and never sets it.
    StableDiffusion._embedding_items = [
        sd_embedding_t(Path(p).stem.encode(), p.encode()) for p in files.get("embedding_paths", ())
    ]
    program = StableDiffusion(n_threads=2, vae_decode_only=not is_video, **files)
    if "upscaler_path" in files:
        (picture,) = program.upscale([Image.effect_mandelbrot((24, 24), (-2, -1, 1, 1), 30).convert("RGB")])
    else:
        size = {"width": 64, "height": 64, "sample_steps": 2}
        generate = functools.partial(program.generate_video, video_frames=1) if is_video else program.generate_image
        (picture,) = generate(prompt, seed=1, cfg_scale=1.0, **size)
    np.save(sys.argv[2], np.asarray(picture.convert("RGB")))
