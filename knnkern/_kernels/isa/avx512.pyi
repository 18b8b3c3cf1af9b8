from knnkern._kernels.isa.portable import *  # noqa: F403
