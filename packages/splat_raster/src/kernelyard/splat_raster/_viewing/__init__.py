"""Looking at a trained scene: where to put the camera, and the pictures and videos to write."""
