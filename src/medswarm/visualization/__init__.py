"""Image grids and overlays."""
