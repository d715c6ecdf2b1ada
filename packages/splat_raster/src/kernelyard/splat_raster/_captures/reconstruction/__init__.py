"""Structure from motion, as a program: pycolmap takes seconds to stop, and a process does not.

Run it as `python -m reconstruction` from the folder above. It imports nothing else of the plugin,
and so not torch. `messages.py` says what it reads and prints.
"""
