"""LoRAs and their relatives: reading them, merging them into a model, and respelling them for a loader."""
