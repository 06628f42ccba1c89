package confine

import (
	"errors"
	"fmt"
	"os"
	"os/user"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// User is whom a worker runs as.
type User struct {
	UID, GID int
	Groups   []int // which may be what opens the GPUs' device nodes
}

// Nobody is the user of a root server's workers, unless it is given another.
const Nobody = "nobody"

const nobodyID = 65534

// ErrCannotChangeUser is the error of a server that has no right to run a worker as another user.
var ErrCannotChangeUser = errors.New("this server cannot run workers as that user: it needs to be root, with CAP_SETUID, CAP_SETGID and CAP_KILL")

// FindUser looks up a name or a number. It returns nil for this process's own user.
func FindUser(name string) (*User, error) {
	u, err := lookUp(strings.TrimSpace(name))
	switch {
	case err != nil || u.UID == os.Geteuid():
		return nil, err
	case os.Geteuid() != 0 || !hasCapability(unix.CAP_SETUID) || !hasCapability(unix.CAP_SETGID) || !hasCapability(unix.CAP_KILL) || !mapped(u.UID):
		return nil, ErrCannotChangeUser
	}
	return u, nil
}

func lookUp(name string) (*User, error) {
	find := user.Lookup
	number, notNumber := strconv.ParseUint(name, 10, 31)
	if notNumber == nil {
		find = user.LookupId
	}
	found, err := find(name)
	switch {
	case err == nil:
	case notNumber == nil: // a container often has no names
		return &User{UID: int(number), GID: int(number)}, nil
	case name == Nobody:
		return &User{UID: nobodyID, GID: nobodyID}, nil
	default:
		return nil, errors.New("there is no such user")
	}
	u := &User{}
	u.UID, _ = strconv.Atoi(found.Uid)
	u.GID, _ = strconv.Atoi(found.Gid)
	groups, err := found.GroupIds()
	for _, group := range groups {
		id, _ := strconv.Atoi(group)
		u.Groups = append(u.Groups, id)
	}
	return u, err
}

func hasCapability(capability int) bool {
	var sets [2]unix.CapUserData
	err := unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &sets[0])
	return err == nil && sets[capability/32].Effective&(1<<(capability%32)) != 0
}

// mapped reports whether this user namespace has a user.
func mapped(uid int) bool {
	text, err := os.ReadFile("/proc/self/uid_map")
	for line := range strings.Lines(string(text)) {
		var inside, outside, count int
		if _, err := fmt.Sscan(line, &inside, &outside, &count); err == nil && uid >= inside && uid-inside < count {
			return true
		}
	}
	return err != nil // a kernel without namespaces
}
