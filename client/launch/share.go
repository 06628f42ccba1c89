package launch

import (
	"crypto/rand"
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"rcuda/client/config"
	"rcuda/install"
	"rcuda/proto/hello"
	"rcuda/proto/share"
	"rcuda/proto/transport"
)

// newShareKey starts a share that is nobody else's. A run inside another stays in that one's, unless its flags ask for one.
// With always, even a request for nothing gets a key, since the server may have a default share.
func newShareKey(flags []install.Setting, c *config.Config, always bool) []install.Setting {
	asks := slices.ContainsFunc(flags, func(s install.Setting) bool { return slices.Contains(config.ShareVariables, s.Name) })
	if c.Share.Key != "" && !asks || !always && c.Share.Request == (share.Request{}) {
		return nil
	}
	if c.ShareNotice != "" {
		fmt.Fprintln(os.Stderr, "rcuda:", c.ShareNotice)
	}
	c.Share.Key = rand.Text()
	return []install.Setting{{Name: config.EnvShareKey, Value: c.Share.Key}}
}

// firstHold is above the descriptors that shell scripts pick for themselves.
const firstHold = 100

// holdShare reserves the share on each server. It lasts while any process has the descriptors that this leaves open.
func holdShare(c config.Config) error {
	if c.Share.Request == (share.Request{}) {
		return nil
	}
	for _, addr := range c.Servers {
		conn, err := c.Hold(addr)
		for tries := 1; hello.AwaitRetry(err, tries); tries++ {
			conn, err = c.Hold(addr)
		}
		if err != nil {
			return err
		}
		if _, err := unix.FcntlInt(uintptr(transport.Descriptor(conn)), unix.F_DUPFD, firstHold); err != nil {
			return fmt.Errorf("keeping the connection that holds the share: %w", err)
		}
	}
	return nil
}
