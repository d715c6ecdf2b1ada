"""What the plugins' commands and whole jobs share: files, processes, pictures and video.

`pictures` imports Pillow and `video` imports PyAV, and both import NumPy. A plugin needs none of
those to be imported, so `_runtime` does not export these two modules: import them by their own
names, from code that is itself imported only when files are read or written.
"""
