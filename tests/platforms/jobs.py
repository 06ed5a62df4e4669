"""Every kind of job. Each runs in a folder of the files of `inputs.py`, and all that it writes under out/ is digested.

After a change to a row, or to the bytes that we write, `python -m tests.platforms.record` renews digests.json.
"""

from typing import NamedTuple


class Job(NamedTuple):
    commands: str  # one to a line; URL stands for a server with the same files
    says: str = ""  # a part of what the last one prints
    guided: int = 0  # how many tensors its --json reports as guided
    is_short: bool = False  # in the short form, for an emulator


BLOCKS = ("q4_0", "q4_1", "q5_0", "q5_1", "q8_0", "q2_k", "q3_k", "q4_k", "q5_k", "q6_k", "iq4_nl", "iq4_xs")
CASTS = ("f16", "bf16", "f8_e4m3", "f8_e5m2")
LAYERS = ("fp8", "mxfp8", "nvfp4", "int8", "int8_convrot", "w4a8", "w4a4")


def _one_layer_each(types):
    """One start of the command then tries them all."""
    return "--tensor-type-rules " + ",".join(f"^layers.{at}.weight$={name}" for at, name in enumerate(types))


JOBS = {
    "copy": Job("tiny.pth out/a.safetensors --verify", is_short=True),
    "nesting": Job("tiny.pth out/a.safetensors --all"),
    "legacy module": Job("module.pth out/a.gguf"),
    "archive member": Job("archive.zip@folder/tiny.pth out/a.safetensors --include fc.*"),
    "url": Job("URL/tiny.pth out/a.safetensors"),
    "hub": Job("hf://org/model out/a.safetensors --type bf16"),
    "shards": Job("layers.safetensors out/a.safetensors --max-shard-size 200kB"),
    "model folder": Job("folder out/folder/ --type f16"),
    "casts": Job(f"layers.safetensors out/a.safetensors --verify {_one_layer_each(CASTS)}"),
    "gguf types": Job(f"layers.safetensors out/a.gguf --verify {_one_layer_each(BLOCKS)}"),
    "comfyui types": Job(f"layers.safetensors out/a.safetensors --verify {_one_layer_each(LAYERS)}"),
    "iq4": Job("layers.safetensors out/a.gguf --type iq4_xs"),
    "importance": Job("layers.safetensors out/a.gguf --type q4_k --imatrix layers.dat"),
    "fit": Job("layers.safetensors out/a.gguf --fit 5bpw"),
    "decoding": Job("layers.safetensors out/a.gguf --type q4_k \n out/a.gguf out/b.safetensors --type f16"),
    "qwen q4_k_m": Job("qwen.safetensors out/a.gguf --type q4_k_m --json", guided=6),
    "qwen q2_k": Job("qwen.safetensors out/a.gguf --type q2_k --json", guided=6, is_short=True),
    "qwen nvfp4": Job("qwen.safetensors out/a.safetensors --type nvfp4 --json", guided=6),
    "lora": Job("qwen.safetensors out/a.safetensors --lora lora.safetensors:0.8"),
    "lora into q4_k": Job(
        "qwen.safetensors out/a.gguf --type q4_k \n out/a.gguf out/b.gguf --lora lora.safetensors:0.8 --json", guided=8
    ),
    "vram": Job("qwen.safetensors out/a.gguf --vram 1GB --lora lora.safetensors:0.8", "will offload"),
    "vram, native": Job("qwen.safetensors out/a.safetensors --vram 1GB --compute-capability 8.9", "int8_convrot"),
    "batch": Job("\n".join(["batch tiny.pth module.pth --out-dir out --to gguf --type q8_0"] * 2), "2 skipped"),
    "ladder": Job("\n".join(["ladder URL/qwen.safetensors --out-dir out --types q4_k_m,fp8"] * 2), "2 up to date"),
    "verify": Job("tiny.pth out/a.gguf --type q8_0 \n verify tiny.pth out/a.gguf --type q8_0", "OK: "),
    "diff": Job("diff tiny.pth archive.zip", "the same values"),
    "inspect": Job("inspect qwen.safetensors", "Qwen-Image"),
    "show": Job("show tiny.pth fc.w*", "fc.weight"),
    "pickle": Job("pickle tiny.pth", "argparse.Namespace"),
    "source": Job("source module.pth", "return x * self.weight"),
}
