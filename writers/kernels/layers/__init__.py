"""The encoders of ComfyUI's quantized layers. They read float32 only."""
