"""One thin module per Lambda function."""

import gc

# A cold start builds hundreds of thousands of objects that live for ever (modules, botocore's
# models). At the default threshold, a sixth of the time to the cordon goes to scanning them.
#gc.set_threshold(100_000)
