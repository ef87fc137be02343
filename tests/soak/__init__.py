"""Long runs that look for rare hangs and wrong bytes."""
