"""Graphics cards: the room that a model needs on one, the best file for it, and the ComfyUI that runs it."""
