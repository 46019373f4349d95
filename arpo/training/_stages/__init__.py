"""What a trainer does to its model before the tuning and after it."""
