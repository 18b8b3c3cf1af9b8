/* Vector types of VECTOR_BYTES bytes, which take C's operators and may sit at any address.
 * They name their lanes' type because GCC spills accumulators that it has to cast. */
#include <stdint.h>

#define VECTOR __attribute__((vector_size(VECTOR_BYTES), aligned(1), may_alias))
typedef int32_t vi32 VECTOR;
typedef uint32_t vu32 VECTOR;
typedef uint64_t vu64 VECTOR;
typedef float vf32 VECTOR;
typedef double vf64 VECTOR;
