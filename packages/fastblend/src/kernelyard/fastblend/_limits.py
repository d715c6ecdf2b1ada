"""The limits of the matching kernels. csrc/texel.h and csrc/moves.h hold the same numbers."""

MAX_SIDE = 2**15 - 1  # a field's entries are int16
MAX_PATCH = 127  # a patch's sum of squared 8-bit differences must fit 32 bits
PACKED_CHANNELS = 4  # the most that a guide, or a style, may have to be matched in 8 bits
MAX_MOVES = 16  # in one launch
