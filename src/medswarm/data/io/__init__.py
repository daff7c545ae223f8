"""Reading archives, images and masks."""
