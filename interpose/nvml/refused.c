// Every export of NVML, as a weak function that refuses. Those that we serve are defined again in other files.

#include <stdatomic.h>

#include "nvml.h"

static status refuse(const char *name, atomic_flag *said)
{
	if (!atomic_flag_test_and_set(said))
		say("%s is not supported: of NVML, only the device, memory, utilisation and process queries are served", name);
	return NOT_SUPPORTED;
}

#define FUNCTION(name) \
	EXPORT __attribute__((weak)) status name(void) \
	{ \
		static atomic_flag said = ATOMIC_FLAG_INIT; \
		return refuse(#name, &said); \
	}

#include "exports.gen.h"

// nvidia-smi reaches NVML through this private table, which is in no header.
FUNCTION(nvmlInternalGetExportTable)

EXPORT const char *nvmlErrorString(status result)
{
	switch (result) {
	case OK: return "Success";
	case UNINITIALIZED: return "Uninitialized";
	case INVALID_ARGUMENT: return "Invalid Argument";
	case NOT_SUPPORTED: return "Not Supported";
	case NOT_FOUND: return "Not Found";
	case INSUFFICIENT_SIZE: return "Insufficient Size";
	case DRIVER_NOT_LOADED: return "Driver Not Loaded";
	case GPU_IS_LOST: return "GPU is lost";
	case VERSION_MISMATCH: return "Argument version mismatch";
	}
	return "Unknown Error";
}
