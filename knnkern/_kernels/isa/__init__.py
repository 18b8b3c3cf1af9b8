"""One compiled module for each instruction set; only a supported one may be imported."""
