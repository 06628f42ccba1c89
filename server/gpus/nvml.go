package gpus

import (
	"github.com/NVIDIA/go-nvml/pkg/nvml"
	"github.com/ebitengine/purego"
	"go.uber.org/zap"

	"rcuda/server/native"
)

const nvmlName = "libnvidia-ml.so.1"

// NVML returns NVIDIA's library, and never our client's stand-in for it, which would ask a server.
func NVML(log *zap.Logger) nvml.Interface { return &checkedNVML{nvml.New(), log} }

type checkedNVML struct {
	nvml.Interface
	log *zap.Logger
}

func (c *checkedNVML) Init() nvml.Return {
	if library, err := native.Dlopen(nvmlName, purego.RTLD_LAZY|purego.RTLD_LOCAL); err == nil {
		if _, err := purego.Dlsym(library, "rcuda_nvml"); err == nil {
			c.log.Warn("ignoring the " + nvmlName + " that the dynamic linker finds: it is rcuda's own, for clients")
			_ = purego.Dlclose(library)
			return nvml.ERROR_LIBRARY_NOT_FOUND
		}
	}
	return c.Interface.Init()
}
