"""The limits of the matching kernels. csrc/texel.h and csrc/moves.h hold the same numbers."""

MAX_SIDE = 2**15 - 1  # a field's entries are int16
MAX_PATCH = 127  # a patch's sum of squared 8-bit differences must fit 32 bits
MAX_WIDE_PATCH = 73  # the same, for a guide of more than PACKED_CHANNELS
PACKED_CHANNELS = 4  # in a 32-bit word, of which an 8-bit pixel has one for its style
MAX_PACKED_GUIDES = 12  # and one or three for its guide
MAX_MOVES = 16  # in one launch
