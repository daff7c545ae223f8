"""Grouped, stratified splits."""
