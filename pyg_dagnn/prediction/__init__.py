"""From a user's tables to predictions."""
