import numpy as np
from numpy.typing import NDArray

def distances(
    queries: NDArray[np.float64], data: NDArray[np.float64], manhattan: bool
) -> NDArray[np.float64]: ...
