"""Video files and folders of pictures. This needs the extra `video`: PyAV, Pillow and NumPy.

Import its modules only where a file is about to be read or written. `pictures` and `keys` need no
PyAV, which is why this file imports nothing.
"""
