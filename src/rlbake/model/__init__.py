"""What rlbake reasons about: variants, locks and plans. No network and no subprocess."""
