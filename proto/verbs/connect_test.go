package verbs

import (
	"runtime"
	"slices"
	"testing"
	"time"

	"github.com/ebitengine/purego"

	"rcuda/proto/abi"
)

// play puts a Go function in place of one of the libraries'.
func play(t *testing.T, address *uintptr, f any) {
	real := *address
	*address = purego.NewCallback(f)
	t.Cleanup(func() { *address = real })
}

// librdmacm reads an identifier's channel when it destroys the identifier.
func TestAFailedAdmissionFreesTheChannelLast(t *testing.T) {
	errno, request := new(int32), &cmEvent{id: new(cmID), kind: eventConnectRequest} // on no device, so it fails
	var freed []string
	play(t, &errnoLocation, func() uintptr { return abi.Addr(errno) })
	play(t, &getEvent.address, func(_ uintptr, event *uintptr) uintptr { *event = abi.Addr(request); return 0 })
	play(t, &ackEvent.address, func() {})
	play(t, &destroyID.address, func() { freed = append(freed, "identifier") })
	play(t, &destroyChannel.address, func() { freed = append(freed, "channel") })
	l := Listener{manager: manager{new(cmChannel), new(cmID)}}
	_, _, err := l.Admit(func([]byte) bool { return true }, time.Now().Add(time.Minute))
	if runtime.KeepAlive(request); err == nil || !slices.Equal(freed, []string{"identifier", "identifier", "channel"}) {
		t.Errorf("freed %v, with the error %v", freed, err)
	}
}
