package resume

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"net/netip"
	"os"
)

// boot identifies the running kernel. It is read early, since a worker is confined later.
var boot, _ = os.ReadFile("/proc/sys/kernel/random/boot_id")

func digest(parts ...any) [16]byte {
	sum := sha256.Sum256(fmt.Appendln(nil, parts...))
	return [16]byte(sum[:])
}

// ends is the same on both sides only if they hold the two ends of one TCP connection. The server's address may have been
// translated, so it counts only on loopback, where the client's says little.
func ends(client, server netip.AddrPort) [16]byte {
	if client.Addr().IsLoopback() {
		return digest(client, server, string(boot))
	}
	return digest(client)
}

// Identify returns a text that is the same for two callers only if pid is the same process to both, or else "".
func Identify(pid int) string {
	const startTime = 19 // counting from the field after the name
	stat, err := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	fields := bytes.Fields(stat[bytes.LastIndexByte(stat, ')')+1:])
	if err != nil || len(boot) == 0 || len(fields) <= startTime {
		return ""
	}
	return fmt.Sprintf("%x", digest(string(boot), pid, string(fields[startTime])))
}
