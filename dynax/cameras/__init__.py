"""Camera models, their calibration, and lines of sight."""
