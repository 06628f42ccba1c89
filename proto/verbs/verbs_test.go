package verbs

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
)

func TestLayoutsMatchHeaders(t *testing.T) {
	if _, err := os.Stat("/usr/include/rdma/rdma_cma.h"); err != nil {
		t.Skip("the headers of rdma-core are not installed; `make test-rdma` installs them")
	}
	source := "#include <stddef.h>\n#include <rdma/rdma_cma.h>\n"
	assert := func(format string, args ...any) {
		source += fmt.Sprintf("_Static_assert(%s, \"\");\n", fmt.Sprintf(format, args...))
	}
	for _, s := range []struct {
		name  string
		value any
		size  string // how ours compares with theirs
	}{
		{"ibv_context", ibvContext{}, "<="}, {"ibv_device", ibvDevice{}, "<="}, {"ibv_port_attr", ibvPortAttr{}, ">="},
		{"ibv_comp_channel", ibvCompChannel{}, "<="}, {"ibv_mr", ibvMR{}, "<="}, {"ibv_qp_init_attr", ibvQPInitAttr{}, "=="},
		{"ibv_sge", Span{}, "=="}, {"ibv_send_wr", ibvSendWR{}, "=="}, {"ibv_recv_wr", ibvRecvWR{}, "=="},
		{"ibv_wc", Completion{}, "=="}, {"rdma_event_channel", cmChannel{}, "<="}, {"rdma_cm_id", cmID{}, "<="},
		{"rdma_conn_param", cmConnParam{}, "=="}, {"rdma_cm_event", cmEvent{}, "<="},
	} {
		ours := reflect.TypeOf(s.value)
		assert("%d %s sizeof(struct %s)", ours.Size(), s.size, s.name)
		for field := range ours.Fields() {
			if member := field.Tag.Get("c"); field.Name != "_" {
				assert("%d == offsetof(struct %s, %s)", field.Offset, s.name, member)
				assert("%d == sizeof(((struct %s *)0)->%s)", field.Type.Size(), s.name, member)
			}
		}
	}
	assert("offsetof(struct rdma_addr, src_sin.sin_port) == offsetof(struct rdma_addr, src_sin6.sin6_port)")
	for name, value := range map[string]any{
		"IBV_ACCESS_LOCAL_WRITE": LocalWrite, "IBV_ACCESS_REMOTE_WRITE": RemoteWrite, "IBV_ACCESS_REMOTE_READ": RemoteRead,
		"IBV_WC_WR_FLUSH_ERR": Flushed, "IBV_WC_REM_ACCESS_ERR": RemoteAccess, "IBV_WC_RETRY_EXC_ERR": RetriesExceeded,
		"IBV_WC_RNR_RETRY_EXC_ERR": ReceiverNotReady, "IBV_WR_RDMA_WRITE": opWrite, "IBV_WR_SEND": opSend, "IBV_WR_RDMA_READ": opRead,
		"IBV_SEND_SIGNALED": sendSignaled, "IBV_SEND_INLINE": sendInline, "IBV_QPT_RC": reliableConnection,
		"IBV_TRANSPORT_IB": transportIB, "IBV_PORT_ACTIVE": portActive, "IBV_LINK_LAYER_ETHERNET": linkEthernet,
		"IBV_FORK_UNNEEDED": forkUnneeded, "RDMA_PS_TCP": portSpaceTCP, "RDMA_CM_EVENT_ADDR_RESOLVED": eventAddressResolved,
		"RDMA_CM_EVENT_ROUTE_RESOLVED": eventRouteResolved, "RDMA_CM_EVENT_CONNECT_REQUEST": eventConnectRequest,
		"RDMA_CM_EVENT_REJECTED": eventRejected, "RDMA_CM_EVENT_ESTABLISHED": eventEstablished,
		"RDMA_CM_EVENT_DISCONNECTED": eventDisconnected, "RDMA_CM_EVENT_DEVICE_REMOVAL": eventDeviceRemoval,
		"RDMA_CM_EVENT_ADDR_CHANGE": eventAddressChange,
	} {
		assert("%d == %s", value, name)
	}
	for _, l := range libraries {
		for _, f := range l.functions {
			assert("sizeof(&%s)", f.name)
		}
	}
	gcc := exec.Command("gcc", "-fsyntax-only", "-x", "c", "-")
	gcc.Stdin = strings.NewReader(source)
	if log, err := gcc.CombinedOutput(); err != nil {
		t.Errorf("%v\n%s\n%s", err, log, source)
	}
}

func TestPortStatesAreExplained(t *testing.T) {
	directory := t.TempDir()
	add := func(device, port, state string) {
		dir := filepath.Join(directory, device, "ports", port)
		if err := errors.Join(os.MkdirAll(dir, 0o700), os.WriteFile(dir+"/state", []byte(state+"\n"), 0o600)); err != nil {
			t.Fatal(err)
		}
	}
	if err := anyActivePort(directory); !errors.Is(err, ErrNoDevice) {
		t.Errorf("with no device: %v", err)
	}
	add("mlx4_0", "1", "1: DOWN")
	add("mlx4_0", "2", "2: INIT")
	if err, want := anyActivePort(directory), "every RDMA port is down: mlx4_0 port 1 is DOWN, mlx4_0 port 2 is INIT"; fmt.Sprint(err) != want {
		t.Errorf("got %v, want %s", err, want)
	}
	add("mlx5_0", "1", "4: ACTIVE")
	if err := anyActivePort(directory); err != nil {
		t.Error(err)
	}
}

func TestOldKernelsRegisterOnlyWholePages(t *testing.T) {
	page := uintptr(os.Getpagesize())
	for _, c := range []struct {
		safety        forkSafety
		address, size uintptr
		want          bool
	}{
		{copiedOnFork, page + 16, 100, true}, {leftBehind, page, 2 * page, true},
		{leftBehind, page + 16, page, false}, {leftBehind, page, page + 1, false}, {unprotected, page, page, false},
	} {
		if got := c.safety.allows(c.address, c.size); got != c.want {
			t.Errorf("%+v: got %v", c, got)
		}
	}
}
