"""IQ4_NL and IQ4_XS, whose sixteen levels are unevenly spaced."""
