"""The performance study behind ``knnkern study``: measure, plot, report."""
