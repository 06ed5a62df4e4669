"""Small models under diffusers' names, written out so that the quick tests need no diffusers."""

from tests.support import seeded


def filled(layers):
    """A weight and a bias for each layer's shape, all different."""
    shapes = {f"{name}.weight": shape for name, shape in layers.items()}
    shapes |= {f"{name}.bias": shape[:1] for name, shape in layers.items()}
    return {name: seeded(*shape, seed=seed) for seed, (name, shape) in enumerate(sorted(shapes.items()))}


def _joint_block(width, is_last=False):
    square, wide, narrow = (width, width), (4 * width, width), (width, 4 * width)
    layers = {f"attn.{name}": square for name in ("to_q", "to_k", "to_v", "to_out.0")}
    layers |= {f"attn.add_{name}_proj": square for name in "qkv"}
    layers |= {"norm1.linear": (6 * width, width), "ff.net.0.proj": wide, "ff.net.2": narrow}
    if is_last:
        return layers | {"norm1_context.linear": (2 * width, width)}
    layers |= {"norm1_context.linear": (6 * width, width), "attn.to_add_out": square}
    return layers | {"ff_context.net.0.proj": wide, "ff_context.net.2": narrow}


def _ends(width):
    layers = {"context_embedder": (width, 8), "norm_out.linear": (2 * width, width), "proj_out": (8, width)}
    for embedder in ("timestep_embedder", "text_embedder"):
        layers |= {f"time_text_embed.{embedder}.linear_{number}": (width, width) for number in (1, 2)}
    return layers


def sd3(blocks=3, width=8):
    layers = _ends(width) | {"pos_embed.proj": (width, 4, 2, 2)}
    for number in range(blocks):
        block = _joint_block(width, is_last=number == blocks - 1)
        layers |= {f"transformer_blocks.{number}.{name}": shape for name, shape in block.items()}
    return filled(layers)


def flux(blocks=2, width=8):
    single = {f"attn.to_{name}": (width, width) for name in "qkv"}
    single |= {"proj_mlp": (4 * width, width), "proj_out": (width, 5 * width), "norm.linear": (3 * width, width)}
    layers = _ends(width) | {"x_embedder": (width, 8)}
    for number in range(blocks):
        layers |= {f"transformer_blocks.{number}.{name}": shape for name, shape in _joint_block(width).items()}
        layers |= {f"single_transformer_blocks.{number}.{name}": shape for name, shape in single.items()}
    return filled(layers)


def unet(layers_per_block=2):
    """Of two levels, with attention in the outer one."""
    resnets, others = ["mid_block.resnets.0", "mid_block.resnets.1"], ["conv_in", "conv_out", "time_embedding.linear_1"]
    for level in (0, 1):
        resnets += [f"down_blocks.{level}.resnets.{layer}" for layer in range(layers_per_block)]
        resnets += [f"up_blocks.{level}.resnets.{layer}" for layer in range(layers_per_block + 1)]
    others += [f"down_blocks.0.attentions.{layer}.proj_in" for layer in range(layers_per_block)]
    others += [f"up_blocks.1.attentions.{layer}.proj_in" for layer in range(layers_per_block + 1)]
    others += ["down_blocks.0.downsamplers.0.conv", "up_blocks.0.upsamplers.0.conv"]
    return filled(dict.fromkeys([*(f"{name}.conv1" for name in resnets), *others], (4, 4)))
