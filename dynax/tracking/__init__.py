"""From images to trajectories."""
