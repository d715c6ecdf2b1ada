"""Learning the classes of a LiDAR survey, and labelling and scoring its tiles."""
