"""The Stable-Baselines3 and Gymnasium plumbing that both algorithms share."""
