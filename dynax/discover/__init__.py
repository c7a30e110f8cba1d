"""From trajectories to equations."""
