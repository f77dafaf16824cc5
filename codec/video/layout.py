"""The sizes that the headers of ../math fix."""

CHUNK = 1024
FRACTION = 6
MOST_DEGREE = 4
MOST_COUNT = 1 << 24  # of a frame: its words are counted in 32 bits

HEIGHTS = 73
MOST_OCTREE_EVENTS = 13 * CHUNK
OCTREE_ROOM, CHANNEL_ROOM = 14 * CHUNK, 3 * CHUNK + 32

RANGE = 4096
TABLES, TOKENS = 29, 256
NUMBER_TABLES, NUMBER_TOKENS, PLAIN_NUMBERS = 25, 104, 16
RAW_BITS, NOT_FINITE, TOO_FAR, TALLIES = range(TABLES * TOKENS, TABLES * TOKENS + 4)

EVERY_CHUNK, SAMPLE_OF_CHUNKS, OTHER_CHUNKS = range(3)
CHUNKS_PER_SAMPLE = 16


def triples_of(degree: int) -> int:
    return (degree + 1) ** 2


def channels_of(degree: int) -> int:
    return 10 + 3 * triples_of(degree)


def stride_of(degree: int) -> int:
    return -(-channels_of(degree) // 8) * 8


def chunks_of(count: int) -> int:
    return -(-count // CHUNK)
