// Holds our NVML, called through NVIDIA's header, against what CUDA says.
//
//   nvml list     prints each device's UUID, size and use, and its processes
//   nvml compare  forks after using NVML, and has the child use both
//   nvml sensors  prints what only NVIDIA's cards have
//   nvml lose     waits for its input to end, by when the server is to have gone

#include <cuda.h>
#include <errno.h>
#include <nvml.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

#define OK(call) CHECK((call) == 0)

static const char spin_ptx[] = ".version 7.0\n.target sm_75\n.address_size 64\n"
			       ".visible .entry spin(.param .u64 p) {\n.reg .b64 %a; .reg .b32 %v; .reg .pred %z;\n"
			       "ld.param.u64 %a, [p];\nagain: ld.volatile.global.u32 %v, [%a];\n"
			       "setp.eq.u32 %z, %v, 0;\n@%z bra again;\nret;\n}";

static volatile sig_atomic_t children_ended;
static void count_child(int signal) { children_ended += signal == SIGCHLD; }

static nvmlDevice_t device_at(unsigned index)
{
	nvmlDevice_t device;
	OK(nvmlDeviceGetHandleByIndex(index, &device));
	return device;
}

static unsigned index_of(nvmlDevice_t device)
{
	unsigned index;
	OK(nvmlDeviceGetIndex(device, &index));
	return index;
}

static void list(unsigned count)
{
	for (unsigned i = 0; i < count; i++) {
		char uuid[NVML_DEVICE_UUID_V2_BUFFER_SIZE];
		nvmlMemory_t memory;
		nvmlProcessInfo_t processes[8];
		unsigned running = 8;
		OK(nvmlDeviceGetUUID(device_at(i), uuid, sizeof uuid));
		OK(nvmlDeviceGetMemoryInfo(device_at(i), &memory));
		OK(nvmlDeviceGetComputeRunningProcesses(device_at(i), &running, processes));
		printf("%s %llu %llu", uuid, memory.total, memory.used);
		for (unsigned j = 0; j < running; j++)
			printf(" %u", processes[j].pid);
		puts("");
	}
}

static void sensors(nvmlDevice_t device)
{
	char version[NVML_SYSTEM_DRIVER_VERSION_BUFFER_SIZE];
	unsigned values[7];
	nvmlUtilization_t rates;
	nvmlPciInfo_t pci;
	nvmlTemperature_t temperature = {.version = nvmlTemperature_v1};
	OK(nvmlSystemGetDriverVersion(version, sizeof version));
	OK(nvmlDeviceGetPciInfo(device, &pci));
	OK(nvmlDeviceGetUtilizationRates(device, &rates));
	OK(nvmlDeviceGetTemperatureV(device, &temperature));
	OK(nvmlDeviceGetTemperature(device, NVML_TEMPERATURE_GPU, &values[0]));
	OK(nvmlDeviceGetFanSpeed(device, &values[1]));
	OK(nvmlDeviceGetPowerUsage(device, &values[2]));
	OK(nvmlDeviceGetEnforcedPowerLimit(device, &values[3]));
	OK(nvmlDeviceGetClockInfo(device, NVML_CLOCK_GRAPHICS, &values[4]));
	OK(nvmlDeviceGetClockInfo(device, NVML_CLOCK_SM, &values[5]));
	OK(nvmlDeviceGetClockInfo(device, NVML_CLOCK_MEM, &values[6]));
	printf("%s %s %x %x %u %u %d", version, pci.busId, pci.pciDeviceId, pci.pciSubSystemId, rates.gpu, rates.memory, temperature.temperature);
	for (int i = 0; i < 7; i++)
		printf(" %u", values[i]);
}

static void compare_identity(int ordinal)
{
	nvmlDevice_t device = device_at(ordinal), found;
	char ours[96], theirs[96], uuid[48] = "GPU-";
	OK(nvmlDeviceGetName(device, ours, sizeof ours));
	OK(cuDeviceGetName(theirs, sizeof theirs, ordinal));
	OK(strcmp(ours, theirs));
	CHECK(nvmlDeviceGetName(device, ours, strlen(theirs)) == NVML_ERROR_INSUFFICIENT_SIZE);

	CUuuid bytes;
	OK(cuDeviceGetUuid(&bytes, ordinal));
	for (int i = 0; i < 16; i++)
		sprintf(uuid + strlen(uuid), i >= 4 && i <= 10 && i % 2 == 0 ? "-%02x" : "%02x", (unsigned char)bytes.bytes[i]);
	OK(nvmlDeviceGetHandleByUUID(uuid, &found));
	CHECK(index_of(found) == (unsigned)ordinal);
	CHECK(nvmlDeviceGetHandleByUUID("GPU-0", &found) == NVML_ERROR_NOT_FOUND);

	nvmlPciInfo_t pci;
	CUdevice same;
	OK(cuDeviceGetPCIBusId(theirs, sizeof theirs, ordinal));
	OK(nvmlDeviceGetHandleByPciBusId(theirs, &found));
	OK(nvmlDeviceGetPciInfo(found, &pci));
	OK(cuDeviceGetByPCIBusId(&same, pci.busId));
	CHECK(index_of(found) == (unsigned)ordinal && same == ordinal);
	CHECK(nvmlDeviceGetHandleByPciBusId("bus", &found) == NVML_ERROR_INVALID_ARGUMENT);

	int major, minor, want_major, want_minor;
	OK(nvmlDeviceGetCudaComputeCapability(device, &major, &minor));
	OK(cuDeviceGetAttribute(&want_major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, ordinal));
	OK(cuDeviceGetAttribute(&want_minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, ordinal));
	CHECK(major == want_major && minor == want_minor);
}

static void compare_use(int ordinal)
{
	const size_t size = 64 << 20;
	nvmlDevice_t device = device_at(ordinal);
	nvmlUtilization_t rates;
	nvmlProcessUtilizationSample_t sample;
	CHECK(nvmlDeviceGetUtilizationRates(device, &rates) == 0 && rates.gpu == 0);
	CHECK(nvmlDeviceGetProcessUtilization(device, &sample, &(unsigned){1}, 0) == NVML_ERROR_NOT_FOUND);

	CUcontext context;
	CUdeviceptr block;
	size_t free, total;
	OK(cuDevicePrimaryCtxRetain(&context, ordinal));
	OK(cuCtxSetCurrent(context));
	OK(cuMemAlloc(&block, size));
	OK(cuMemGetInfo(&free, &total));
	nvmlMemory_v2_t memory = {.version = nvmlMemory_v2};
	OK(nvmlDeviceGetMemoryInfo_v2(device, &memory));
	CHECK(memory.total == total && memory.free == free && memory.used == total - free && memory.used >= size);
	memory.version = 2;
	CHECK(nvmlDeviceGetMemoryInfo_v2(device, &memory) == NVML_ERROR_ARGUMENT_VERSION_MISMATCH);

	unsigned count = 0;
	nvmlProcessInfo_t process;
	char name[16];
	CHECK(nvmlDeviceGetComputeRunningProcesses(device, &count, NULL) == NVML_ERROR_INSUFFICIENT_SIZE && count == 1);
	OK(nvmlDeviceGetComputeRunningProcesses(device, &count, &process));
	CHECK(process.pid == (unsigned)getpid() && process.usedGpuMemory == memory.used && process.gpuInstanceId == 0xFFFFFFFF);
	OK(nvmlSystemGetProcessName(process.pid, name, sizeof name));
	OK(strcmp(name, "nvml"));

	CUmodule module;
	CUfunction spin;
	OK(cuMemsetD32(block, 0, 1));
	OK(cuModuleLoadData(&module, spin_ptx));
	OK(cuModuleGetFunction(&spin, module, "spin"));
	OK(cuLaunchKernel(spin, 1, 1, 1, 1, 1, 1, 0, NULL, (void *[]){&block}, NULL));
	for (alarm(30); rates.gpu < 30; usleep(20000))
		OK(nvmlDeviceGetUtilizationRates(device, &rates));
	count = 1;
	OK(nvmlDeviceGetProcessUtilization(device, &sample, &count, 0));
	CHECK(sample.pid == process.pid && sample.smUtil > 0 && sample.smUtil <= 100 && rates.gpu <= 100);
}

static void compare(unsigned count)
{
	CHECK(untouched());
	CHECK(waitpid(-1, NULL, WNOHANG | __WALL) < 0 && errno == ECHILD && children_ended == 0);
	pid_t child = fork();
	if (child == 0) {
		int devices, version, want_version;
		OK(cuInit(0));
		OK(cuDeviceGetCount(&devices));
		OK(cuDriverGetVersion(&want_version));
		OK(nvmlSystemGetCudaDriverVersion(&version));
		CHECK((unsigned)devices == count && version == want_version);
		for (int i = 0; i < devices; i++)
			compare_identity(i);
		compare_use(devices - 1);
		_exit(0);
	}
	int status;
	CHECK(TEMP_FAILURE_RETRY(waitpid(child, &status, 0)) == child && status == 0);

	unsigned number;
	nvmlDevice_t device;
	CHECK(nvmlDeviceGetHandleByIndex(count, &device) == NVML_ERROR_INVALID_ARGUMENT);
	CHECK(nvmlDeviceGetMemoryInfo(device_at(0), NULL) == NVML_ERROR_INVALID_ARGUMENT);
	CHECK(nvmlDeviceGetTemperature(device_at(0), NVML_TEMPERATURE_GPU, &number) == NVML_ERROR_NOT_SUPPORTED);
	for (int i = 0; i < 2; i++)
		CHECK(nvmlDeviceSetFanSpeed_v2(device_at(0), 0, 50) == NVML_ERROR_NOT_SUPPORTED);

	// A daemon closes what it does not know, and the numbers come round again.
	closefrom(3);
	int ends[2];
	OK(pipe(ends));
	OK(nvmlDeviceGetMemoryInfo(device_at(0), &(nvmlMemory_t){0}));
	CHECK(write(ends[1], "x", 1) == 1 && read(ends[0], &number, sizeof number) == 1);
}

int main(int argc, char **argv)
{
	unsigned count;
	CHECK(argc == 2);
	signal(SIGCHLD, count_child);
	CHECK(nvmlDeviceGetCount(&count) == NVML_ERROR_UNINITIALIZED);
	nvmlReturn_t result = nvmlInit();
	if (result != NVML_SUCCESS) {
		puts(nvmlErrorString(result));
		return 3;
	}
	OK(nvmlInit());
	OK(nvmlShutdown());
	OK(nvmlDeviceGetCount(&count));
	if (strcmp(argv[1], "compare") == 0)
		compare(count);
	else if (strcmp(argv[1], "sensors") == 0)
		sensors(device_at(0));
	else
		list(count);
	if (strcmp(argv[1], "lose") == 0) {
		puts("ready");
		fflush(stdout);
		getchar();
		for (int i = 0; i < 2; i++)
			CHECK(nvmlDeviceGetMemoryInfo(device_at(0), &(nvmlMemory_t){0}) == NVML_ERROR_GPU_IS_LOST);
	}
	OK(nvmlShutdown());
	CHECK(nvmlShutdown() == NVML_ERROR_UNINITIALIZED);
	return 0;
}
