"""Video files and folders of pictures. It needs the extra `video`: PyAV, Pillow and NumPy."""
