"""What picks and runs a hop, for our layers and for `accelerate`."""
