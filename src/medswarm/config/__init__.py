"""Pydantic schemas of params.yaml. Field descriptions generate the params reference."""
