"""All behavior that depends on the kind of target."""
