"""Notices whether `cutape run` started this process, and then prepares its recorder."""

import os

# A capsule needs all allocations, so the recorder must know before CUDA starts that one may be
# asked for.
EXPECT_REQUESTS = {"CUTAPE_EXPECT_REQUESTS": "1"}
IS_UNDER_RUN = "CUTAPE_RUN_ID" in os.environ

if IS_UNDER_RUN:
    os.environ.update(EXPECT_REQUESTS)
