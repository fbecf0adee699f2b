"""Each unit's latency in cycles, from port to port, declared once for the RTL and the simulator.

The RTL sizes its delay lines from these, and the tests measure the others on its ports.
"""

from scheduler.hardware import Hardware

COUNTER = 1  # from an event to the credit counter that another unit keeps of it
SMALL_QUEUE = 1  # from a write to the head of the queue
BEAT_QUEUE = 2  # from a commit to the head of the queue
READ_ADDRESS = 2  # from a granted request to its address on AXI
DELIVERY = 1  # from the reader's queues to a client
DESCRIPTORS = 1  # from a descriptor's last beat to its broadcast
WEIGHT_LOADER = BEAT_QUEUE + 1  # from a delivery to the unpacker
UNPACKER = 3  # from taking a beat to its words and masks
WEIGHT_BUFFER = 2  # from a step's last part to its offer to the array
FETCHER = 1  # from a fetch to the input buffer's read
INPUT_BUFFER = 4  # from a read to its entries
STEP = 2  # from an issue to its window and its weights
ROUND = 2  # from a product to its saturated byte
REQUANTISE = 3 + ROUND  # from a sum to its write in the output buffer
STORE = 1  # from the store path's decision to its tap
OUTPUT_BUFFER = 2  # from an address to its word
LOOK_UP = 1  # from a word to the pool, where the residual joins
STORE_LANE = LOOK_UP + 3 + ROUND  # from a word to its rescaled result
STORE_LANES = OUTPUT_BUFFER + STORE_LANE + 1  # from a tap to its beat


def generator(hardware: Hardware) -> int:
    """Returns the cycles from a step's start to its last part. Its words are freed a cycle sooner."""
    return 4 + hardware.step_beats


def element(hardware: Hardware) -> int:
    """Returns the cycles from a window to its sum at the accumulator: MUX, multiplier and adder tree."""
    return 2 + hardware.adder_levels


def grid(hardware: Hardware) -> int:
    """Returns the cycles from a reduction's last issue to its first column's sums."""
    return STEP + element(hardware) + 1


def drain(hardware: Hardware) -> int:
    """Returns the cycles from a column's drain operation, which follows the issue, to its write."""
    return grid(hardware) - 1 + REQUANTISE
