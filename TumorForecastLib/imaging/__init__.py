"""X-ray frames of the breathing patient."""
