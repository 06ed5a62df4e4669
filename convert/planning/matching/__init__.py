"""Pairing the weights of two models, whatever names each has them under."""
