# A batch converts again what another version wrote, so raise this with any release that corrects outputs.
VERSION = "0.3.0"
