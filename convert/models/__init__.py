"""What we know about diffusion models and the programs that load them, as tables."""
