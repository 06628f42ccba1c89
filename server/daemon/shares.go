package daemon

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/spf13/cobra"
	"golang.org/x/sys/unix"

	"rcuda/proto/share"
	"rcuda/server/shares"
)

type shareOptions struct{ gpus, memory, compute, pinned, pinnedPerShare string }

func (s *shareOptions) register(cmd *cobra.Command) {
	f := cmd.Flags()
	f.StringVar(&s.gpus, "default-gpus", "", "give a client that asks for nothing `N` whole GPUs, or a fraction of one")
	f.StringVar(&s.memory, "default-gpu-memory", "", "give a client that asks for nothing a share of `SIZE`")
	f.StringVar(&s.compute, "default-gpu-compute", "", "cap a client that asks for nothing at `PERCENT` of a GPU's time")
	f.StringVar(&s.pinned, "max-pinned", "", "let all sessions page-lock `SIZE` of this machine's memory (default: half of it)")
	f.StringVar(&s.pinnedPerShare, "max-pinned-per-share", "",
		"let one share, or one session without a share, page-lock `SIZE` (default: a quarter of the memory)")
}

func (s *shareOptions) policy() (p shares.Policy, notice string, err error) {
	size := func(into *uint64) func(string) error {
		return func(text string) error {
			var r share.Request
			err := r.ReadMemory(text)
			*into = r.Memory
			return err
		}
	}
	for _, option := range []struct {
		flag, text string
		read       func(string) error
	}{
		{"default-gpus", s.gpus, p.Default.ReadGPUs},
		{"default-gpu-memory", s.memory, p.Default.ReadMemory},
		{"default-gpu-compute", s.compute, p.Default.ReadCompute},
		{"max-pinned", s.pinned, size(&p.Pinned)},
		{"max-pinned-per-share", s.pinnedPerShare, size(&p.PinnedPerRun)},
	} {
		if option.text == "" {
			continue
		}
		if err := option.read(option.text); err != nil {
			return p, "", fmt.Errorf("--%s %.40q: %w", option.flag, option.text, err)
		}
	}
	if err := p.Default.Check(); err != nil {
		return p, "", fmt.Errorf("%s: %w", s.defaultFlags(), err)
	}
	p.Default, notice = p.Default.Rounded()
	var machine unix.Sysinfo_t
	if err := unix.Sysinfo(&machine); err != nil {
		return p, "", fmt.Errorf("asking for the size of this machine's memory: %w", err)
	}
	memory := machine.Totalram * uint64(machine.Unit)
	p.Pinned, p.PinnedPerRun = cmp.Or(p.Pinned, memory/2), cmp.Or(p.PinnedPerRun, memory/4)
	return p, notice, nil
}

// defaultFlags names those that make up the default share, so that an error finds their line in a configuration file.
func (s *shareOptions) defaultFlags() string {
	var given []string
	for _, option := range [][2]string{{"--default-gpus", s.gpus}, {"--default-gpu-memory", s.memory}, {"--default-gpu-compute", s.compute}} {
		if option[1] != "" {
			given = append(given, option[0])
		}
	}
	return strings.Join(given, " with ")
}

// checkDefault refuses a default share that no client could ever get.
func (s *shareOptions) checkDefault(r share.Request, cards []shares.Card) error {
	if r == (share.Request{}) {
		return nil
	}
	empty := make([]share.Card, len(cards))
	for i, c := range cards {
		empty[i].Memory = c.Memory
	}
	if _, err := share.Place(empty, r); err != nil {
		return fmt.Errorf("%s: the default share, %v, does not fit: %w", s.defaultFlags(), r, err)
	}
	return nil
}
