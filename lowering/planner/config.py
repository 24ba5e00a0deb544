"""Every number that the planner goes by. It decides from counts and sizes, and never from a clock."""

#: Whether a graph that keeps coming with new sizes is padded.
is_padding_enabled = True
#: Whether small, new and changing graphs are interpreted.
is_interpreter_enabled = True

# The tiers. Times are estimates in seconds, and `costs` has those of ops.

#: Compiling any program, calling it, and passing each of its inputs and outputs.
SMALLEST_COMPILATION, DISPATCH, ARGUMENT = 0.04, 3e-5, 1.5e-6
#: Copying a byte, sending it to or from an accelerator, and waiting for an accelerator to catch up.
COPIED_BYTE, SENT_BYTE, ROUND_TRIP = 2e-10, 5e-10, 2e-3
#: Tracing an op for the interpreter, and fitting a new shape to its bucket.
TRACING, PADDING = 4e-3, 4e-4
#: Compiling takes twice as long for each op at so many ops, and `OPS_A_WEIGHT` more for each weight. More are a loop.
LINEAR_OPS = 256
#: A loop runs as partitions, and not in the interpreter, if its arithmetic takes so many times as long as its calls.
HEAVY_LOOP = 8
#: How often a graph is expected to run, without weights and with them. If that pays, it is compiled at first sight,
PLAIN_RUNS, MODEL_RUNS = 4, 30
#: but only so many of one kind are. After that they have been seen to change, or to be part of a sweep.
MOST_BETS = 2
#: A model's graph that compiles within this time is compiled by this run, however little that saves.
SHORT_WAIT, MOST_STEPS = 2.0, 256
#: What a bucket has to pay, since its program is larger than an exact one and more buckets will follow.
BUCKET_PRICE = 5

# The cache

#: An executable holds up to about 230 memory mappings, and Linux allows a process 65,530.
MOST_EXECUTABLES = 256
#: The shapes that padded executables serve are many, and hold no code of their own.
MOST_PADDED_SHAPES = 1024
#: How many graphs, lines and modules the history knows, of each.
MOST_REMEMBERED = 256
#: The nodes of all graphs that have an account, at about 500 bytes each, and how many more an account counts for.
MOST_ACCOUNTED_NODES, SMALLEST_ACCOUNT = 1 << 16, 16
MOST_TRACED = 4096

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

# The warning

#: How many programs of one kind a line may need before it.
PATIENCE = 8
#: A line that runs more kinds of graph than this is a harness, and not a loop that recompiles.
MOST_KINDS = 4
