"""A diffusers pipeline: a folder with one subfolder for each component."""

from readers.blobs.remote import places
from readers.blobs.remote.places import Place
from readers.opening.paths import listing


def pipeline_folders(source: Place) -> list[Place]:
    """The component folders of a pipeline, the diffusion model first; none for anything else."""
    if not places.is_dir(source):
        return []
    mains = [source / name for name in ("unet", "transformer") if places.is_dir(source / name)]
    has_config = any((folder / "config.json").exists() for folder in mains) or (source / "model_index.json").exists()
    has_usual_name = any(any(folder.glob("diffusion_pytorch_model*")) for folder in mains)
    if not mains or not (has_config or has_usual_name):
        return []
    others = [path for path in listing(source) if path.name == "vae" or path.name.startswith("text_encoder")]
    return [mains[0], *(path for path in others if path.is_dir())]
