NVML_LIB := $(CLIENT_DIR)/libnvidia-ml.so.1
LIBS += $(NVML_LIB) $(CLIENT_DIR)/libnvidia-ml.so

$(NVML_LIB): $(wildcard interpose/nvml/*) $(CLIENT_OBJ)/say.o | $(CLIENT_DIR)
	$(CLIENT_LINK) $(filter %.c %.o,$^) -Wl,-soname,$(@F),-z,defs,-Bsymbolic

$(CLIENT_DIR)/libnvidia-ml.so: | $(NVML_LIB)
	ln -sf $(notdir $(NVML_LIB)) $@
