"""Fixed cost estimates that `--minutes` uses without measuring them."""

JOB_START_SECONDS = 1.0  # to start a forked job and save its outputs
SERIAL_SECONDS = 25.0  # Snakemake startup, the report and the DVC commit
HEAD_FIT_SECONDS = 25.0  # to fit the tree nodes and baseline heads to cached features
TRIAL_START_SECONDS = 0.4  # to build, measure and log a candidate
RUN_START_SECONDS = 0.8  # the same for a comparison run, which also loads weights
SOLVER_GRADIENT_SECONDS = 0.01  # per full gradient of a convex solver, including tuning
BOOTH_SECONDS = 10.0
READS_PER_IMAGE = 1.8  # one for preprocessing or testing, plus cheaper reads for the audit and hashing
MASK_TEST_COUNT = 3  # two segmenters and Otsu's method, each of which rereads the test images
VALIDATION_COST, TEST_COST = 0.3, 0.6  # per image, relative to training; tests run in float32
MIN_STEPS = 10
REDUCED_SIZES = (64, 96, 128, 160)
