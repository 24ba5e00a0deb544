"""Every number that the planner goes by. It decides from counts and sizes, and never from a clock."""

#: Whether a graph that keeps coming with new sizes is padded.
is_padding_enabled = True

# The cache

#: An executable holds up to about 230 memory mappings, and Linux allows a process 65,530.
MOST_EXECUTABLES = 256
#: The shapes that padded executables serve are many, and hold no code of their own.
MOST_PADDED_SHAPES = 1024
#: JAX keeps about 30 kB of traces for each program with new shapes, and never drops them by itself.
DROPS_OF_A_SWEEP = 1024
#: How many graphs, lines and modules the history knows, of each.
MOST_REMEMBERED = 256

# Padding

#: How many shapes of one graph compile exactly. Two are a full batch and an epoch's last, or training's and testing's.
EXACT_SHAPES = 2
#: How many of a graph's last shapes say which of its sizes vary, and how many such answers it keeps.
REMEMBERED_SHAPES, MOST_DYNAMIC_DIMS = 8, 32
#: Sizes that move in step, and differ by at most this, share a capacity. So do a cache's length before and after `cat`.
NEAR = 16
#: A size that grows by the same step, of at most this, is taken to go on growing.
LARGEST_GROWTH = 8
#: The first bucket of a size that grows, or that is often much larger.
SMALL_BUCKET = 32
#: A size that no input or output has is padded while that is nearly free: by this share of the elements, or this many.
FREE_SHARE, FREE_ELEMENTS = 0.03, 1 << 14
#: After this many runs in a row, a shape has stopped changing and gets an exact program.
LONGEST_STREAK = 256
#: So does one whose inputs have been fetched and padded for about as long as it would take to compile: so many bytes
#: for each instruction, and for a few more. Reading the norm of each gradient is one graph in several fixed shapes.
REPADDED_BYTES, SMALLEST_PROGRAM = 1 << 21, 16

# Loops

#: The least number of ops in a partition that repeats.
PARTITION_OPS = 64
#: A graph is taken for a loop if it has more ops than its inputs account for: so many, and so many for each matrix,
PLAIN_OPS, OPS_A_MATRIX, MOST_PLAIN_OPS = 512, 32, 4096
#: or, if it reads weights, so many and so many for each of them. A transformer's training step has 10 to 30 a weight.
MODEL_OPS, OPS_A_WEIGHT = 2048, 64
#: How many ops back an operand counts as part of a loop's pattern. Further off, its distance differs from turn to turn.
REACH = 16
#: So many ops in no repeating order run one at a time, if each kind comes often enough to pay for a program.
JUMBLE, USES = 1024, 20
#: So many lengths of a model's graph are compiled at first sight, and a later one when it has come so many times.
FIRST_LENGTHS, VISITS = 8, 32
#: With more distinct ops than this, their programs would push each other out of the cache.
MOST_SINGLE_OPS = 96

# The warning

#: How many programs of one kind a line may need before it.
PATIENCE = 8
#: A line that runs more kinds of graph than this is a harness, and not a loop that recompiles.
MOST_KINDS = 4
