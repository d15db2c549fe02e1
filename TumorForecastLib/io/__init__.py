"""Files in, plain values out. Imports neither torch nor Slicer."""
