"""Ways to store one quantized weight as several tensors. Each module recognises one, and decodes it."""
