"""What a process pays once, each timed in a fresh interpreter."""


class Startup:
    repeat = (2, 3, 2.0)
    warmup_time = 0

    def timeraw_import(self) -> str:
        return "import knnkern"


class NumbaCompile:
    params = ([False, True],)
    param_names = ("parallel",)
    repeat = (2, 3, 2.0)
    warmup_time = 0

    def timeraw_compile(self, parallel: bool) -> tuple[str, str]:
        return f"compile_loops({parallel})", "from knnkern.loops.numba_rungs import compile_loops"
