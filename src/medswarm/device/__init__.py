"""Devices, precision and device-specific optimizations."""
